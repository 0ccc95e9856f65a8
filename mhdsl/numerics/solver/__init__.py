"""The solver of differential equations, in the subset of Python that `machine.translation` reads.

`codegen.equations` copies these files into a model's module, with the system's own sizes and rates in place
of `system.py`, so that LLVM can unroll the loops and inline the rates. Start reading at `events.py`.
"""
