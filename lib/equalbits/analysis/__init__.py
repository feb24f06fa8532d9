"""Tables, checks and the verdict, as functions of per-image scores and facts."""
