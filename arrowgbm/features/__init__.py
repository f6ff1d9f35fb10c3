"""Feature transforms: how each feature is computed from the input columns."""
