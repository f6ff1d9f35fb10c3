"""Compiles an ensemble and scores tables, batches and records."""
