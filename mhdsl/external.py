"""Sampling a log density written in Python or Numba, with the transforms and morphs that models get."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn

import numpy as np
import sympy
from numpy.typing import ArrayLike, NDArray

from mhdsl.codegen.morph import morphed
from mhdsl.errors import Error, did_you_mean
from mhdsl.functions.primitive import plain
from mhdsl.machine.loading import Code
from mhdsl.questions.fit import Fit
from mhdsl.results.posterior import Axis, Inputs, Quantity
from mhdsl.results.progress import progress_bar
from mhdsl.results.verdict import shortfall
from mhdsl.sampling import evaluate, runner
from mhdsl.sampling.limits import finite_array
from mhdsl.sampling.native.entries import installed
from mhdsl.sampling.run import Options, Run
from mhdsl.sampling.target import GRADIENT, Compiled, Floats, Target
from mhdsl.transforms.scalar import Transform, default_transform
from mhdsl.workflow import plugins

Support = str | tuple[float, float]
SUPPORTS = {
    "real": (-math.inf, math.inf),
    "positive": (0.0, math.inf),
    "negative": (-math.inf, 0.0),
    "unit": (0.0, 1.0),
}
STARTS = 32
NUMBA_COST, PYTHON_COST = 200.0, 5000.0  # nanoseconds; guesses, since a clock must not steer the run
_X, _LOW, _HIGH = sympy.symbols("x low high", real=True)


def sample(
    log_density: Callable[[Any], float],
    initial: ArrayLike,
    support: Support | Sequence[Support] = "real",
    *,
    gradient: Callable[[Any], Any] | None = None,
    name: str = "x",
    dispersed: bool = True,
    progress: bool = True,
    **options: Any,
) -> Fit:
    """Sample an unnormalised log density of a number or a vector, whichever `initial` is.

    `support` is "real", "positive", "negative", "unit" or (low, high), or a list with one for each element.
    The functions see the original scale, and only points inside the support. Chains start around `initial`,
    or exactly there if not `dispersed`. The other options are those of `Model.sample`.
    """
    known = {field.name for field in fields(Options)} - {"initial", "morpher"}
    for option in options.keys() - known:
        raise Error(f"`sample` has no option `{option}`", hint=did_you_mean(option, known))
    density = _Density(log_density, gradient, initial, support, name)
    defaults: dict[str, Any] = {"morpher": morphed, "initial": None if dispersed else density.start}
    if not density.is_compiled:
        defaults["threads"] = 1  # more would only contend for the GIL
    chosen = Options(**defaults | options)
    plugins.require_kernel(chosen.kernel)
    with progress_bar(progress) as report:
        enough = functools.partial(shortfall, density)
        return Fit(density, runner.sample(density.target, chosen, enough, report))


def _transform(low: Any, high: Any) -> Transform:
    """The default transform for such a support, with a symbol for each finite bound."""
    return default_transform(_LOW if low > -math.inf else -sympy.oo, _HIGH if high < math.inf else sympy.oo)


@functools.cache
def _transformed_density() -> Compiled:
    def derived(low: float, high: float) -> tuple[Any, ...]:
        transform = _transform(low, high)
        theta, log_jacobian = transform.inverse(_X), transform.log_jacobian(_X)
        results = tuple(1.0 * plain(e) for e in (theta, theta.diff(_X), log_jacobian, log_jacobian.diff(_X)))
        return tuple(sympy.Float(e) if e.is_number else e for e in results)

    def build() -> Code:
        from mhdsl.codegen.foreign import transformed_density

        return transformed_density(
            "transformed", [derived(*ends) for ends in SUPPORTS.values()], (_X, _LOW, _HIGH)
        )

    return installed("transformed", build, "external.py", "codegen/foreign.py", "transforms/scalar.py")


def _is_jitted(function: Any) -> bool:
    return type(function).__module__.startswith("numba.") and hasattr(function, "py_func")


def _from_numba(*arguments: Any) -> Compiled:
    from mhdsl.codegen.foreign import from_numba

    return from_numba(*arguments)


class _FromPython:
    """A callback. Errors of arithmetic are rejections; any other exception waits for Python to resume."""

    def __init__(self, log_density: Any, gradient: Any, count: int, is_scalar: bool) -> None:
        self._pending: BaseException | None = None
        vector = ctypes.c_double * count

        @np.errstate(all="ignore")
        def density(theta: int, out: int, _data: int, _settings: int, _scratch: int, mode: int) -> float:
            def argument() -> Any:
                values = vector.from_address(theta)
                return values[0] if is_scalar else np.array(values)

            try:
                if self._pending is None:
                    if mode == GRADIENT:
                        np.asarray(vector.from_address(out))[:] = gradient(argument())
                    return float(log_density(argument()))
            except (ArithmeticError, ValueError):
                pass
            except BaseException as error:
                self._pending = error
            return math.nan

        self._callback = evaluate.PROTOTYPE(density)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def raise_pending(self) -> None:
        error, self._pending = self._pending, None
        if error is not None:
            raise error


def _bounds(support: Any, count: int) -> Floats:
    def one(given: Any) -> Any:
        if isinstance(given, str) and given not in SUPPORTS:
            raise Error(f"there is no support `{given}`", hint=did_you_mean(given, SUPPORTS))
        return SUPPORTS[given] if isinstance(given, str) else given

    try:
        listed = [support] if isinstance(support, str) else support
        bounds = np.broadcast_to(np.array([one(given) for given in listed], float), (count, 2))
    except (TypeError, ValueError):
        raise Error(f"`support` must be a name or (low, high), or a list of {count} of them") from None
    if not (bounds[:, 0] < bounds[:, 1]).all():
        raise Error("each support's lower bound must be below its upper bound")
    return bounds


@dataclass(frozen=True)
class _Page:
    rows: Sequence[tuple[str, sympy.Expr, sympy.Expr]]  # an element, its coordinate, and the log Jacobian

    def __str__(self) -> str:
        return "\n".join(f"{name}:  x = {x},  log Jacobian = {jacobian}" for name, x, jacobian in self.rows)

    def latex_blocks(self) -> Sequence[tuple[str, Sequence[str]]]:
        return [(name, [f"x = {sympy.latex(x)}", rf"\log J = {sympy.latex(j)}"]) for name, x, j in self.rows]

    def latex(self) -> str:
        return "\n".join(rf"\[{line}\]" for _, lines in self.latex_blocks() for line in lines)


class _Density:
    """The target for the samplers, and the `Posterior` for the fit."""

    text = ""
    notes: tuple[str, ...] = ()

    def __init__(self, log_density: Any, gradient: Any, initial: ArrayLike, support: Any, name: str) -> None:
        count = max(np.size(np.asarray(initial, object)), 1)
        theta = finite_array("initial", initial, [(), (count,)])
        self._name, self._shape, self._bounds = name, theta.shape, _bounds(support, count)
        self._check(log_density, gradient, theta)
        self.start = np.array([float(x) for _, x, _ in self._derived(theta.ravel().tolist())])
        self.is_compiled = _is_jitted(log_density) and (gradient is None or _is_jitted(gradient))
        make = _from_numba if self.is_compiled else _FromPython
        self._inner: Any = make(log_density, gradient, count, theta.ndim == 0)
        offsets = np.random.default_rng(0).standard_normal((STARTS, count))
        self.target = Target(
            _transformed_density(),
            count,
            data=np.concatenate(([count, self._inner.address], self._bounds.ravel())),
            settings=np.empty(0),
            scratch_size=3 * count,
            starts=self.start + offsets * np.geomspace(1e-3, 3, STARTS)[:, None],
            mode_starts=self.start[None],
            cost=NUMBA_COST if self.is_compiled else PYTHON_COST,
            has_gradient=gradient is not None,
            raise_pending=getattr(self._inner, "raise_pending", lambda: None),
        )
        self.quantities = {name: Quantity(name, "parameter", tuple(Axis(length) for length in theta.shape))}

    def _check(self, log_density: Any, gradient: Any, theta: Floats) -> None:
        """One ordinary call of each, so that a mistake in them gets an ordinary traceback."""
        if not ((self._bounds[:, 0] < theta) & (theta < self._bounds[:, 1])).all():
            raise Error("`initial` must lie strictly inside the support")
        value = log_density(theta.copy() if theta.ndim else float(theta))
        finite_array("log_density(initial)", value, [()])
        if gradient is not None:
            finite_array(
                "gradient(initial)", gradient(theta.copy() if theta.ndim else float(theta)), [theta.shape]
            )

    def _derived(self, thetas: Sequence[Any]) -> list[tuple[str, sympy.Expr, sympy.Expr]]:
        rows = []
        for name, theta, (low, high) in zip(self.coordinate_names(), thetas, self._bounds, strict=True):
            transform = _transform(low, high)
            bounds = {_LOW: sympy.nsimplify(low, rational=True), _HIGH: sympy.nsimplify(high, rational=True)}
            forward, log_jacobian = plain(transform.forward(theta)), plain(transform.log_jacobian(_X))
            rows.append((name, forward.xreplace(bounds), log_jacobian.xreplace(bounds)))
        return rows

    def coordinate_names(self) -> tuple[str, ...]:
        return (
            tuple(f"{self._name}[{i + 1}]" for i in range(self._shape[0])) if self._shape else (self._name,)
        )

    def draws(self, name: str, run: Run) -> NDArray[Any]:
        rows = run.positions.reshape(-1, self.target.size)
        thetas = evaluate.values(self.target, run.settings, rows, self.target.size)
        return thetas.reshape(*run.positions.shape[:2], *self._shape)

    def unconstrained(self, name: str, run: Run) -> tuple[str, NDArray[Any]]:
        label = f"{name}, unconstrained" if np.isfinite(self._bounds).any() else name
        return label, run.positions.reshape(*run.positions.shape[:2], *self._shape)

    def derivation(self, run: Run) -> _Page:
        return _Page(self._derived([sympy.Symbol("theta", real=True)] * self.target.size))

    def missing_moments(self) -> Mapping[str, int]:
        return {}

    def impropriety(self) -> str | None:
        return None

    def has_mixture(self) -> bool:
        return False

    def inputs(self) -> Inputs:
        return Inputs()

    def _refuse(self, *_: object) -> NoReturn:
        raise Error("a plain log density has no observations to predict or compare")

    observed = censoring = bounding = observations = log_likelihood = log_priors = predict = _refuse
