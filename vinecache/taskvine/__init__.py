"""The drop-in module."""
