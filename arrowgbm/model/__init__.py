"""The public `Model` facade, and importers for other libraries' models."""
