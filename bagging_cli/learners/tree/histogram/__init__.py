"""Split nodes of at least `min_node_size` rows using histograms.

Only the bins that may contain the best split threshold are sorted.
"""
