"""Compiled moves. Each takes a chain and leaves the target distribution unchanged."""
