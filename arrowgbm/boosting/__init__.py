"""The boosting loop and the parts that plug into it."""
