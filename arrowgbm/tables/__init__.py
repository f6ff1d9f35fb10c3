"""Reads containers and Arrow layouts; no other package depends on either."""
