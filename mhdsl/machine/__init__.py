"""Machine code: kernels built once by Numba, models translated straight to LLVM, and both kept on disk."""
