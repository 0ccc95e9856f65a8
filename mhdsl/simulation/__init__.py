"""Draws from a checked model, and its likelihood one observation at a time."""
