"""Builds binned training data and fits the feature transforms."""
