"""The section for a `GaussianProcess`, a `Spline` or an `ICAR`: what the prior is, and how it is computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy
from sympy import Expr, Symbol, oo

from mhdsl.derivation.layout import Section, listed, say
from mhdsl.derivation.nodes import named
from mhdsl.derivation.phrases import definition
from mhdsl.derivation.tidy import tidy
from mhdsl.ir.indexed import Element, symbols_of
from mhdsl.ir.steps import Step
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.processes.base import Process
from mhdsl.model.processes.dense import Dense
from mhdsl.model.processes.exact import Exact
from mhdsl.model.processes.hilbert import BoxWaves, PeriodicWaves
from mhdsl.model.processes.kernels import GaussianProcess, Kernel
from mhdsl.model.processes.markov import Markov
from mhdsl.model.processes.spline import Spline

MOST_KNOTS_SHOWN = 20

METHODS: dict[type, str] = {
    Dense: "exact: the Cholesky factor of the correlations at the distinct inputs, times coefficients. "
    "The term on its diagonal only makes up for rounding.",
    Markov: "exact: a Markov chain, whose cost is in proportion to the number of inputs. Each point's "
    "state is drawn given those of the nearest earlier points. The process is its last element.",
    BoxWaves: "approximate: waves that vanish at the edges of a box, with variances from the spectrum.",
    PeriodicWaves: "approximate: a Fourier series, with variances from the kernel's Fourier transform.",
    Spline: "a basis in which the penalty is the sum of the squared coefficients. Over the fitted inputs "
    "each function sums to 0, and their squares add up to 1 on average.",
}
IN_ORDER = "The points go from left to right. Over a gap the state y moves to Normal(A y, Q). L factors Q."
HALVED = (
    "The points go from coarse to fine. The state y moves from the left one to Normal(A y, Q), and on to the "
    "right one by B and R. So the right one has the weight G = Q Bᵀ (B Q Bᵀ + R)⁻¹, the left one has "
    "F = (I - G B) A, and the covariance is Tᵀ T = (Q⁻¹ + Bᵀ R⁻¹ B)⁻¹. These follow, element by element."
)
# What the arrays that come from the data are, by the stems of their names.
OF_FUNCTIONS = {
    "p": "the point that each reading is at", "x": "the inputs of each point", "g": "the group of each point",
    "n": "the number of points", "m": "the number of points in all", "K": "the number of basis functions",
    "left": "the nearest earlier point on the left, or 0", "right": "the same on the right",
    "kind": "which gaps to those each point has", "kinds": "the number of kinds",
    "d": "the gaps of each kind, or 0 for none", "j": "the group of each kind",
    "q": "the points of each group", "r": "the place of each point in its group",
    "s": "the most points in a group",
    "kappa": "where each piece starts", "pieces": "the number of pieces", "c": "the cubic of each piece",
    "h": "the number of half waves", "a": "where the box starts", "w": "its width",
}  # fmt: skip
OF_FIELDS = {
    "p": "the place of each area, with the islands last", "m": "the number of areas",
    "n": "the number that have neighbours", "E": "the number of distinct borders", "left": "one end of each",
    "right": "the other", "C": "the number of connected pieces", "c": "the piece at each place",
    "first": "the first place of each piece", "last": "its last",
    "w": "the weight that makes the geometric mean of a piece's variances 1",
    "logdet": "the log determinant of the precision",
}  # fmt: skip


def add_prior(section: Section, model: CheckedModel, sites: Sequence[SampleSite]) -> Sequence[SampleSite]:
    """Returns the statements of the coefficients, whose densities are still to be shown."""
    name, steps = sites[0].variable.part_of, [s for s in model.definitions if s.span == sites[0].span]
    process = model.functions.get(str(name))
    if not isinstance(process, Process):
        section.aside = say("sums to 0 on each connected piece")
        section.tell("method", "a field whose neighbours are alike, less its mean over each piece")
        section.tell("written as", *map(definition, steps))
        _add_arrays(section, model, sites, steps, OF_FIELDS)
        return sites
    section.aside = say("a function for each group" if process.variable.shape else "a function")
    if isinstance(process, Spline):
        _add_spline(section, process)
    elif isinstance(process, GaussianProcess):
        _add_kernel(section, process.kernel(*process.groups().indices))
    section.tell("method", METHODS[type(process)])
    if isinstance(process, Markov):
        section.tell("", IN_ORDER if process.is_in_order else HALVED)
    if isinstance(process, Exact):
        needed = model.evaluator.ancestors(process.first)
        steps = [step for step in steps if step.array in needed]
        sites = [site for site in sites if site.variable.symbol in needed]
    section.tell("written as", *map(definition, steps))
    if isinstance(process, Exact) and process.has_others:
        sentence = "{} has its values at the points that the density does not read, too, drawn given {}"
        section.add("", sentence, process.values, process.first)
    _add_arrays(section, model, sites, steps, OF_FUNCTIONS)
    return sites


def _add_kernel(section: Section, kernel: Kernel) -> None:
    distance, width = Symbol("d", positive=True), len(kernel.reaches)
    gap = Symbol("Δ", real=True)
    gaps = [gap] if width == 1 else [Element(gap, d + 1) for d in range(width)]
    covariance = kernel.amplitude**2 * kernel.of_distance(distance)
    section.add("kernel", "{} = {}", named("k", gap), tidy(covariance))
    section.add("", "{} = {}, for inputs that are {} apart", distance, tidy(kernel.distance(gaps)), gap)


def _add_spline(section: Section, spline: Spline) -> None:
    if spline.period == oo:
        section.tell("basis", "a natural cubic spline: a line, which has half the variance, and curves")
    else:
        section.add("basis", "a cyclic cubic spline, of period {}", spline.period)
    section.add(
        "penalty", "the integral of the square of the second derivative of {}", spline.variable.symbol
    )
    if spline.cubics is not None:
        knots = (sympy.Float(knot, 4) for knot in spline.cubics.knots)
        section.tell("knots", listed(knots, most=MOST_KNOTS_SHOWN))


def _add_arrays(
    section: Section,
    model: CheckedModel,
    sites: Sequence[SampleSite],
    steps: Sequence[Step],
    meanings: Mapping[str, str],
) -> None:
    parts: list[Expr] = [site.distribution.log_kernel(site.subject) for site in sites]
    parts += [step.body for step in steps]
    parts += [
        loop.high for rows in (*(s.rows for s in steps), *(s.rows for s in sites)) for loop in rows.loops
    ]
    name = str(sites[0].variable.part_of)
    used = {*symbols_of(sympy.Tuple(*parts)), *(s for s in model.evaluator.shapes if _has_stem(s, "p", name))}
    given = sorted((s for s in used if model.is_helper(s) and s not in model.evaluator.steps), key=str)
    for label, stem in enumerate(stem for stem in meanings if any(_has_stem(s, stem, name) for s in given)):
        arrays = listed(symbol for symbol in given if _has_stem(symbol, stem, name))
        section.add("" if label else "from the data", "{}: {}", arrays, meanings[stem])


def _has_stem(array: Symbol, stem: str, name: str) -> bool:
    return bool(array.name.rstrip("_") == f"{stem}_{name}".rstrip("_"))
