"""New rows that the model correlates with the fitted ones are simulated after them, as one longer table.

The fitted rows hold the fit's values, so ancestral sampling draws the new ones given those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr

from mhdsl.codegen.simulator import Simulator
from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError
from mhdsl.functions.primitive import Comparison, Equal, LessEqual
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Node, Operand, parts_of, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.model.terms import Term
from mhdsl.workflow.generative import ancestors
from mhdsl.workflow.prediction.layout import Layout, padded
from mhdsl.workflow.prediction.recipe import Recipe
from mhdsl.workflow.prediction.summaries import Summaries

TRIALS = 8  # simulations from one draw of the fit, to see whether new elements disturb fitted ones
REFIT = "fit the model with the new rows in its data, and their responses empty"


@dataclass(frozen=True)
class Stack:
    """The fitted data, followed along these sizes by the new."""

    layout: Layout
    sizes: Sequence[str] = ()

    def dataset(self) -> Dataset:
        old, new = self.layout.old, self.layout.new
        sizes = new.sizes | {size: old.sizes[size] + new.sizes[size] for size in self.sizes}
        values = {name: np.array(sizes.get(name, given), float) for name, given in new.values.items()}
        for name, later in new.values.items():
            variable = self.layout.model.variables[name]
            for axis, length in enumerate(map(str, variable.shape)):
                if length in self.sizes:
                    shape = (*later.shape[:axis], old.sizes[length], *later.shape[axis + 1 :])
                    values[name] = np.concatenate([padded(old.values[name], shape), later], axis)
        return replace(new, values=values, sizes=sizes)

    def cut(self, variable: Variable, values: NDArray[Any]) -> NDArray[Any]:
        """The new rows, of an array with a first axis of draws."""
        starts = (self.layout.old.sizes[n] if n in self.sizes else 0 for n in map(str, variable.shape))
        return values[(slice(None), *(slice(start, None) for start in starts))]

    def notes(self) -> list[str]:
        return [f"The new rows of `{size}` are conditioned on the fitted ones." for size in self.sizes]


def stack_of(summaries: Summaries) -> Stack:
    layout = summaries.layout
    return Stack(layout, [size for size in sorted(layout.units) if _is_stacked(summaries, size)])


def _is_stacked(summaries: Summaries, size: str) -> bool:
    layout, model = summaries.layout, summaries.model
    sites = [s for s in model.sites if size in layout.correlates(s) and not layout.is_new(s.variable, size)]
    if size not in layout.replaced:  # a response at fitted inputs is predicted as at any others
        has_unknowns = any(size in layout.sizes(*site.variable.shape) for site in model.priors)
        return bool(sites) and size in layout.rows and not has_unknowns and not _obstacle(summaries, size)
    spans = [*(site.span for site in sites), *(term.span for term in _mixing_terms(summaries, size))]
    if not spans or not (size in layout.rows or _has_new_inputs(summaries, size)):
        return False
    if obstacle := _obstacle(summaries, size):
        raise DataError(
            "this ties the rows together, and the new data does not begin with the fitted rows. "
            f"They cannot be put first, since {obstacle}",
            spans[0],
            "append the new rows to the fitted ones, and leave their responses empty",
        )
    return True


def _mixing_terms(summaries: Summaries, size: str) -> Iterator[Term]:
    """Those that give an element along this size from the unknowns of other elements."""
    layout, model = summaries.layout, summaries.model
    unknowns = (site.variable for site in model.priors if not layout.is_new(site.variable, size))
    latent = {variable.symbol for variable in unknowns if size in layout.sizes(*variable.shape)}
    for term in summaries.terms if latent else ():
        own = {subscript for subscript, length in term.places if size in layout.sizes(length)}
        if term.gives and own and not layout.is_new(term.gives, size):
            others = [
                read.args[0]
                for read in parts_of(term.body)
                for subscript, sizes in layout.subscripts(read)
                if size in sizes and subscript not in own
            ]
            if others and latent & ancestors(model, others):
                yield term


def _has_new_inputs(summaries: Summaries, size: str) -> bool:
    """Whether a covariance along a size that does not count rows reads data that has changed."""
    layout, model = summaries.layout, summaries.model
    bodies = [*(site.distribution.dependencies for site in model.sites), *(t.body for t in summaries.terms)]
    operands = (part for body in bodies for part in parts_of(body) if isinstance(part, Operand))
    read = ancestors(model, (part for part in operands if list(map(str, part.shape)) == [size, size]))
    inputs = (v for v in layout.altered if size in layout.sizes(*v.shape) and not layout.is_new(v))
    return any(variable.symbol in read for variable in inputs)


def _obstacle(summaries: Summaries, size: str) -> str | None:
    """Why the new rows cannot simply be put after the fitted ones."""
    layout = summaries.layout
    if size not in layout.old.sizes:
        return f"the model fixes their number at {size}"
    for term in summaries.terms:
        subscripts = [subscript for subscript, length in term.places if size in layout.sizes(length)]
        if term.span and (not all(s.is_Dummy for s in subscripts) or _reads_places(layout, term.body, size)):
            return f"line {term.span.line} depends on the order of the rows"
    for variable in (v for v in layout.model.variables.values() if v.symbol in layout.density):
        lengths = [str(length) for length in variable.shape if size in layout.sizes(length)]
        is_column = lengths == [size] and not layout.is_new(variable, size)
        if lengths and not (is_column if variable.role == "data" else set(lengths) == {size}):
            return f"`{variable.name}` does not say how the new rows relate to them"
    return None


def _reads_places(layout: Layout, node: Expr, size: str) -> bool:
    """Whether it matters where a row is, beyond which row it is."""
    if not node.args:
        return bool(layout.indices(node, along={size})) or size in layout.sizes(node)
    if any(size in sizes and not subscript.is_Dummy for subscript, sizes in layout.subscripts(node)):
        return True
    parts = node.args
    if isinstance(node, Node) and node.bound:
        parts = (parts[0], *(end for end in parts[1:] if end not in node.bound and layout.indices(end)))
    elif isinstance(node, Equal) and all(part.is_Dummy for part in parts):
        return False
    elif isinstance(node, Element | Operation):
        parts = tuple(part for part in parts if not part.is_Symbol)
    return any(_reads_places(layout, part, size) for part in parts)


def require_conditionable(recipe: Recipe, generator: np.random.Generator) -> None:
    """Drawing new elements after the fitted ones is right only if the fitted ones do not depend on them."""
    layout = recipe.layout
    _refuse_tying_factors(layout.model, {site.variable for site in recipe.priors})
    for size in sorted(layout.resized & layout.groups):
        for term in (term for term in recipe.summaries.terms if _singles_out_last(layout, term, size)):
            message = f"this singles out the last label of `{size}`, and a new label would take its place"
            hint = "make the first label the reference, or use `sum_to_zero`; then fit again"
            raise DataError(message, term.span, hint)
    extended = sorted(layout.resized - layout.replaced)
    terms = [term for size in extended for term in _mixing_terms(recipe.summaries, size)]
    if not terms:
        return
    read = dict.fromkeys(
        s for term in terms for s in sorted(symbols_of(term.body), key=sympy.Symbol.sort_key)
    )
    evaluator = Simulator(recipe.forwards(), read)(
        recipe.given_at(np.zeros(TRIALS, np.intp)), TRIALS, generator
    )
    for term in terms:
        is_fitted = (LessEqual(at, int(layout.fitted_value(length))) for at, length in term.places)
        grid = evaluator.grid(term.rows.where(sympy.Mul(*is_fitted))).for_draws(TRIALS)
        values = np.broadcast_to(evaluator.at(term.body, grid), grid.shape)
        if not np.allclose(values, values[:1], 1e-9, 1e-12, equal_nan=True):
            message = "here new elements would change the fitted ones, so they cannot be conditioned on them"
            raise DataError(message, term.span, REFIT)


def _singles_out_last(layout: Layout, term: Term, size: str) -> bool:
    """`a[J] = 0` does, and so does the test `j <= J - 1` within `concat(raw, 0)`."""
    symbol, count = layout.model.variables[size].symbol, layout.old.sizes[size]
    if any(symbols_of(subscript) == {symbol} for subscript, _ in term.places):
        return True
    for test in (part for part in parts_of(term.body) if isinstance(part, Comparison)):
        for counter in layout.indices(test, along={size}):
            if symbols_of(test) == {symbol, counter}:
                fitted = Grid().inside(counter, 1, count)
                if np.any(layout.model.evaluator.at(test - test.xreplace({symbol: sympy.S(count)}), fitted)):
                    return True
    return False


def _refuse_tying_factors(model: CheckedModel, simulated: set[Variable]) -> None:
    """Such a `factor` reads an array at two places, or takes it whole."""
    for factor in model.factors:
        named = ancestors(model, [factor.body])
        for body in factor.body, *(step.body for step in model.definitions if step.array in named):
            arrays = [part.args[0] for part in parts_of(body) if isinstance(part, Element)]
            arrays += [s for part in parts_of(body) if isinstance(part, Operand) for s in symbols_of(part)]
            for name in sorted(variable.name for variable in simulated if arrays.count(variable.symbol) > 1):
                message = f"this `factor` ties the elements of `{name}` together, so new ones cannot be drawn"
                raise DataError(message, factor.span, REFIT)
