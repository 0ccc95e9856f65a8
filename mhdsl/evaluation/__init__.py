"""Steps and expressions evaluated in NumPy: for data, for checks, and for quantities asked of a fit."""
