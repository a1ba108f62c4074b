"""Data-quality checks for a training table, and for new rows against a bundle's profiles."""
