"""The default policy: selects the parameters that are left on "auto"."""
