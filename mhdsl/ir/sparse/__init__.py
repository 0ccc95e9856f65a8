"""Sums of squares whose matrix is sparse. Only the models that have one import this."""
