"""The model file, with one decoder per format version."""
