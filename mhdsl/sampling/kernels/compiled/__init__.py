"""Each kernel's transition, as a function of its state, a metric and a chain. Numba compiles them."""
