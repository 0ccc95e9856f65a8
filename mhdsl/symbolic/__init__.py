"""The log density in unconstrained coordinates, its rewrites, and what can be read from it."""
