"""Array-level member fitting, vote aggregation and held-out scoring."""
