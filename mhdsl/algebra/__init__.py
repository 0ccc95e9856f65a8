"""SymPy nodes for arrays, sums, conditions and stable special functions."""
