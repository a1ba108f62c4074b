"""Detect group and temporal dependence between rows, and construct validation splits."""
