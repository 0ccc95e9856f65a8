"""What the compiled kernels are made of: state, randomness, and the one accept step."""
