"""Split learning at equal bits."""
