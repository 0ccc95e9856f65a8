"""Distributions, transforms and kernels from outside. Nothing heavy is imported until one is registered."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from mhdsl.errors import Error, did_you_mean
from mhdsl.model import hooks

if TYPE_CHECKING:
    from mhdsl.ir.equations import Solver, System

Result = TypeVar("Result")

ENTRY_POINTS = "mhdsl.plugins"
# Plug-ins older than these families may have taken their names, with other arguments. A plug-in's own wins.
REPLACEABLE = (
    "DirichletMultinomial", "ExGaussian", "GeneralizedExtremeValue", "GeneralizedPareto", "Gompertz",
    "Hypergeometric", "InverseGaussian", "LogLogistic", "OrderedProbit",
)  # fmt: skip
_added: set[tuple[str, str]] = set()  # each kind and name


def _write_solver(system: System) -> Solver:
    from mhdsl.codegen.equations import write_solver

    return write_solver(system)


hooks.write_solver = _write_solver


def register(name: str, **mathematics: Any) -> None:
    """Add a distribution, a transform or a kernel: the keywords say which.

    A distribution has `log_density(x, *arguments)`, in SymPy, and perhaps `support`, `arguments`, `discrete`,
    `log_cdf`, `log_ccdf` and `simulate`. A transform has `forward(theta)`, and perhaps `domain` and
    `inverse`. A kernel has `propose(current, candidate, step, random)`, and perhaps `acceptance`.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        raise Error(f"`register` takes a name that a model could use, not {name!r}")
    add: Any
    if "propose" in mathematics:
        from mhdsl.sampling import registry

        kind, add = "kernel", registry.register
    elif "log_density" in mathematics or "forward" in mathematics:
        from mhdsl.workflow import extensions

        kind = "distribution" if "log_density" in mathematics else "transform"
        add = extensions.add_distribution if kind == "distribution" else extensions.add_transform
        if (kind, name) not in _added and name not in REPLACEABLE and extensions.is_taken(kind, name):
            raise Error(f"`{name}` is a built-in {kind}, and cannot be replaced")
    else:
        raise Error("`register` needs `log_density` (a distribution), `forward` (a transform) or `propose`")
    known = list(inspect.signature(add).parameters)[1:]
    for keyword in sorted(mathematics.keys() - known):
        hint = did_you_mean(keyword, known) or f"it takes {', '.join(known)}"
        raise Error(f"the {kind} `{name}` has no `{keyword}`", hint=hint)
    add(name, **mathematics)
    _added.add((kind, name))


def in_use() -> bool:
    """Whether a model's text could now mean something that mhdsl's own sources do not determine."""
    return any(kind != "kernel" for kind, _ in _added)


@functools.cache
def discover() -> tuple[str, ...]:
    """Import the installed plug-ins, which register themselves. Returns a sentence for each that failed."""
    from importlib.metadata import entry_points

    failures = []
    for plugin in entry_points(group=ENTRY_POINTS):
        try:
            plugin.load()
        except Exception as error:  # one broken package must not hide the others
            failures.append(f"the plug-in `{plugin.name}` failed to load: {error}")
    return tuple(failures)


def load_for(text: str) -> None:
    """Look for plug-ins if one could change the meaning of a model that is valid without it."""
    if any(name in text for name in REPLACEABLE):
        discover()


def loaded_on_failure(attempt: Callable[[], Result]) -> Result:
    """Looking for plug-ins is slow, so it waits for a mistake, which may be a name that one of them adds."""
    try:
        return attempt()
    except Error as error:
        known = len(_added)
        error.hint = "; ".join(filter(None, [error.hint, *discover()])) or None
        if len(_added) == known:
            raise
    return loaded_on_failure(attempt)


def require_kernel(name: str) -> None:
    from mhdsl.sampling.registry import kernel_named

    if name != "auto":
        loaded_on_failure(lambda: kernel_named(name))
