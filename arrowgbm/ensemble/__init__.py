"""The trained model as immutable data."""
