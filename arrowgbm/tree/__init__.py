"""Growing one tree and computing its leaf values."""
