"""The kernels. Each file has a kernel's state in a chain, its transition, and the value that a plan holds.

A transition is a plain function of that state, a metric and a chain, which Numba compiles.
"""
