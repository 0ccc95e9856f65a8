"""A small language for probability models that derives every Jacobian, shows it, and samples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mhdsl.errors import DataError, Error, ModelError

if TYPE_CHECKING:
    from mhdsl.api import Model, load, parse
    from mhdsl.cli.notebook import load_ipython_extension
    from mhdsl.questions.comparison import compare
    from mhdsl.questions.files import load_fit
    from mhdsl.questions.fit import Fit
    from mhdsl.sampling.morph import Morph
    from mhdsl.workflow.plugins import register

__all__ = [
    "DataError", "Error", "Fit", "Model", "ModelError", "Morph",
    "compare", "load", "load_fit", "load_ipython_extension", "parse", "register",
]  # fmt: skip

_HOMES = {
    "Model": "api",
    "load": "api",
    "parse": "api",
    "load_ipython_extension": "cli.notebook",
    "register": "workflow.plugins",
    "compare": "questions.comparison",
    "load_fit": "questions.files",
    "Fit": "questions.fit",
    "Morph": "sampling.morph",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a command loads only what it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'mhdsl' has no attribute {name!r}")
    return getattr(import_module(f"mhdsl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
