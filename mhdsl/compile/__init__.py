"""From terms to machine code: collapsing, loops, adjoints, Numba and the cache."""
