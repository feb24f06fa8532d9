"""Text, tables and figures for the notebooks, and the page that a run ends with."""
