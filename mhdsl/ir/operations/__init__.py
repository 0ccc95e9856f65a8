"""Operations on whole arrays. Every module here is loaded, so a new record needs only its own file."""

import importlib
import pkgutil

from mhdsl.ir.operations.cholesky import Cholesky
from mhdsl.ir.operations.forward import Forward
from mhdsl.ir.operations.product import MatrixProduct
from mhdsl.ir.operations.record import OPERATIONS, Operation
from mhdsl.ir.operations.solve import Inverse, LowerSolve, Solve

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "OPERATIONS",
    "Cholesky",
    "Forward",
    "Inverse",
    "LowerSolve",
    "MatrixProduct",
    "Operation",
    "Solve",
]
