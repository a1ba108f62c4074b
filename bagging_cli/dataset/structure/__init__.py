"""Detect dependence between rows: duplicates, groups and temporal order."""
