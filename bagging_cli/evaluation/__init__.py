"""Evaluate ensembles on rows that the voting members were not trained on."""
