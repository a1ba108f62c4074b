"""Scikit-learn estimators as learners. This package is imported only when one is requested."""
