"""The mathematics of a model, written out for people. Nothing here imports Numba."""
