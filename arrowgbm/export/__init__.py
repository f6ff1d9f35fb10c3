"""Converts an ensemble to other representations."""
