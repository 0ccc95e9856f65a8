"""What a run may be asked for, and how far it goes when left to itself."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mhdsl.errors import Error, did_you_mean
from mhdsl.sampling.metric import DenseMetric, Metric, ScaledMetric
from mhdsl.sampling.morph import Morph
from mhdsl.sampling.native.state import STATISTICS
from mhdsl.sampling.registry import kernel_named
from mhdsl.sampling.run import Options
from mhdsl.sampling.target import Floats, Target

MEMORY_FOR_DRAWS = 4 * 2**30
MOST_CHAINS = 1024
MOST_STEPS = 10**12  # of warm-up, or between two draws
# With no `draws`, the run stops at whichever of these comes first.
MOST_DRAWS = 100_000  # in each chain
MOST_EVALUATIONS = 50_000_000  # of the density, over all chains
FEWEST_EVALUATIONS = 200_000  # a costly density gets fewer, down to these:
MOST_NANOSECONDS = 3e11  # as many as this allows, by the cost that was counted from its code
SHAPES = ("auto", "scalar", "diagonal", "full")
ADAPTATIONS = ("two-stage", "diminishing")


def step_budget(target: Target) -> float:
    return min(max(MOST_NANOSECONDS / target.step_cost, FEWEST_EVALUATIONS), MOST_EVALUATIONS)


def draws_that_fit(target: Target, chains: int) -> int:
    return MEMORY_FOR_DRAWS // (8 * chains * (target.size + target.noise + len(STATISTICS)))


def validate(target: Target, options: Options) -> None:
    """Raise `Error` for options that make no sense, alone or for this target."""
    require_count("chains", options.chains, 1, MOST_CHAINS)
    require_count("thin", options.thin, 1, MOST_STEPS)
    for name, least, most in (
        ("draws", 1, None),
        ("warmup", 0, MOST_STEPS),
        ("seed", 0, None),
        ("threads", 1, None),
    ):
        if getattr(options, name) is not None:
            require_count(name, getattr(options, name), least, most)
    _require_choice("shape", options.shape, SHAPES)
    _require_choice("adaptation", options.adaptation, ADAPTATIONS)
    if (options.draws or 1) > (room := draws_that_fit(target, options.chains)):
        raise Error(
            f"the draws would take more than {MEMORY_FOR_DRAWS >> 30} GB of memory, which is the limit",
            hint=f"ask for at most {room:,} draws in each chain, and use `thin` for a longer run",
        )
    if options.resume and options.checkpoint is None:
        raise Error("`resume` needs the `checkpoint` file of the run to go on with")
    _validate_kernel(target, options)
    _validate_morph(target, options)


def _validate_kernel(target: Target, options: Options) -> None:
    kernel = kernel_named(options.kernel)
    if kernel.needs_gradient and target.dimension and not target.has_gradient:
        raise Error(
            f"`{kernel.name}` needs a gradient, and this density has none", hint="use `auto` or `rwm`"
        )
    if kernel.needs_gradient and options.scale is not None:
        raise Error(f"`scale` fixes a random walk's step, so it does not apply to `{kernel.name}`")


def _validate_morph(target: Target, options: Options) -> None:
    if not isinstance(options.morph, Morph):
        if options.morph is not None:
            _require_choice("morph", options.morph, ("auto", "none"), ", or a Morph")
    elif options.morpher is None:
        raise Error("a morph needs `morpher` among the options")


def require_count(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"`{name}` must be a whole number of at least {least}, not {value!r}")
    if most is not None and int(value) > most:
        raise Error(f"`{name}` can be at most {most:,}")
    return int(value)


def _require_choice(name: str, value: object, choices: tuple[str, ...], others: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise Error(f"`{name}` must be one of {', '.join(choices)}{others}, not {value!r}", hint=hint)


def finite_array(name: str, value: ArrayLike, shapes: list[tuple[int, ...]]) -> Floats:
    """An option that holds numbers, in one of these shapes."""
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise Error(f"`{name}` must hold numbers, not {value!r}") from None
    if array.shape not in shapes:
        raise Error(f"`{name}` has the shape {array.shape}, and must have {' or '.join(map(str, shapes))}")
    if not np.isfinite(array).all():
        raise Error(f"`{name}` must be finite")
    return array


def fixed_metric(scale: Any, count: int) -> Metric:
    """What the option `scale` asks for."""
    given = finite_array("scale", scale, [(), (count,), (count, count)])
    if given.ndim < 2 and (given > 0).all():
        return ScaledMetric(np.zeros(count), given * np.ones(count))
    if given.ndim == 2 and np.linalg.matrix_rank(given) == count:
        return DenseMetric(np.zeros(count), given, np.asarray(np.linalg.inv(given), float))
    raise Error("`scale` must be positive, or an invertible matrix")
