"""Machine code: built by Numba, kept on disk, and loaded without Numba."""
