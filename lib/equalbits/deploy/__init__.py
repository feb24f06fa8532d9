"""Exporting one arm, and loading it without PyTorch."""
