"""Thread counts, memory limits, collective operations and progress reporting."""
