"""Every parameter, declared once with its default, valid values and description."""
