"""Gradient-boosted members, fitted by LightGBM and evaluated by the tree predictor kernel."""
