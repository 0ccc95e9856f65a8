"""A summary of the rows that the density reads keeps its fitted value.

A summary is any value that collapses an axis of rows or groups: a sum or a whole-array operation over it,
an element at a fixed place in it, or its length. It may depend on a row's values, as a group's mean does.
What depends on a row's place, as a lag, a running total or a Cholesky factor does, is no summary.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import sympy
from sympy import Expr, S, Symbol

from mhdsl.functions.logic import is_condition
from mhdsl.functions.primitive import Comparison, Where
from mhdsl.ir import indexed
from mhdsl.ir.equations import Time
from mhdsl.ir.graphs import reachable
from mhdsl.ir.indexed import Element, Largest, Smallest, Total, parts_of, symbols_of
from mhdsl.ir.steps import loops_of
from mhdsl.model.build import resolved
from mhdsl.model.terms import Term, rewritten, terms_of
from mhdsl.sampling.target import Floats
from mhdsl.workflow.generative import ancestors
from mhdsl.workflow.prediction.fitted import NoFittedValue, OverFittedRows
from mhdsl.workflow.prediction.layout import Layout
from mhdsl.workflow.prediction.terms import leaves, on_data, summand, summed_indices


class Summaries:
    """`model` is the model on new data, with each summary rewritten to read copies of the fitted arrays."""

    def __init__(self, layout: Layout, posterior: Mapping[Symbol, Floats] | None) -> None:
        self.layout, self.posterior = layout, posterior
        self._kept: dict[Expr, Term] = {}  # by their spelling, with the first term that reads each
        self._copies: dict[Symbol, Symbol] = {}
        for term in layout.terms:  # first, so that derived quantities know what the density reads
            self._rewrite(term)
        self.model = rewritten(layout.model, self._rewrite)
        self.unknown: dict[Symbol, Symbol] = {}  # the copies of fitted arrays that differ from draw to draw
        self._fill_copies()
        self.model = resolved(
            self.model, None if layout.fitted is layout.model else layout.fitted, self._simulated()
        )
        for function in self.model.functions.values():
            self.unknown |= function.copies
        self.terms = layout.density_terms(self.model)

    def _simulated(self) -> set[Symbol]:
        """The responses that are not known where the model reads them. Only functions need to be told."""
        responses = {site.variable.symbol for site in self.model.likelihoods if self.model.functions}
        data = self.layout.model.evaluator
        return {s for s in responses if self.posterior is None or np.isnan(data.array(s)).any()}

    def notes(self) -> list[str]:
        """Each kept value is named by the innermost phrase of the model that holds it."""
        layout, unnamed, names = self.layout, self._kept, []
        if layout.fitted is layout.model:
            return []
        for span, array in layout.model.phrases:
            if not unnamed:
                break
            value = array.any_element()
            parts = set(map(self._spelling, leaves(value)))
            if parts.isdisjoint(unnamed):
                continue
            unnamed = {spelling: term for spelling, term in unnamed.items() if spelling not in parts}
            if not parts <= self._kept.keys():
                names.append(f"the sum in `{span.text}`")
            elif layout.indices(value) or np.isnan(number := layout.fitted_value(value)):
                names.append(f"`{span.text}`")
            else:
                names.append(f"`{span.text}` = {number:.6g}")
        names += [f"a summary on line {term.span.line}" for term in unnamed.values() if term.span]
        return [f"These keep their fitted values: {'; '.join(dict.fromkeys(names))}."] if names else []

    def _rewrite(self, term: Term) -> Expr:
        layout = self.layout
        if term.gives and term.gives.symbol in self._lengths:
            return term.body
        layout.learn(term)
        pinned = layout.sizes(*(length for subscript, length in term.places if not layout.indices(subscript)))
        return self._visit(term.body, term, pinned)

    def _visit(self, node: Expr, term: Term, pinned: set[str]) -> Expr:
        """Along the `pinned` sizes the value is for one row, so `x[1]` is its own, as in `s[1] = x[1]`."""
        fitted = self._fitted(node, term, pinned)
        if fitted is None:
            return self._visit_parts(node, term, pinned)
        self._kept.setdefault(self._spelling(node), term)
        return fitted

    def _visit_parts(self, node: Expr, term: Term, pinned: set[str]) -> Expr:
        """Whatever says which rows there are, or picks among them, stays as it is."""
        layout, parts = self.layout, list(node.args)
        if isinstance(node, Element) and (subscripts := layout.subscripts(node)):
            is_place = [sizes & (layout.rows | layout.sizes(at)) for at, sizes in subscripts]
            free = [n + 1 for n in range(len(subscripts)) if not is_place[n]]
        elif loops_of(node):
            free = [0]
        elif node.is_Mul:
            staying = self._divisors(node, term, pinned)
            free = [n for n, factor in enumerate(parts) if factor not in staying]
        else:
            free = [] if self._places_compared(node) else list(range(len(parts)))
        picked = self._places_compared(parts[0]) if isinstance(node, Where) else set()
        for n in free:
            is_for_one_row = not layout.indices(parts[n], along=picked)  # as in `where(t == 1, x[1], ...)`
            parts[n] = self._visit(parts[n], term, pinned | picked if is_for_one_row else pinned)
        return node if tuple(parts) == node.args else node.func(*parts)

    def _fitted(self, node: Expr, term: Term, pinned: set[str]) -> Expr | None:
        """The fitted value of a node, if it keeps it. For a group that the fit did not see, its new value."""
        layout = self.layout
        if self._changes_with_time(node, term):
            return None
        sizes = self._collapsed(node) - (pinned if isinstance(node, Element) else set())
        if not sizes or not (layout.is_in_density(term) or self._spelling(node) in self._kept):
            return None
        over = OverFittedRows(
            layout, sizes, layout.indices(node), self._copy, lambda own: self._visit(own, term, pinned)
        )
        try:
            fitted = over.rewrite(node, is_place=not summed_indices(node))
        except NoFittedValue:
            return None
        is_seen = over.is_seen(fitted)
        return fitted if is_seen == 1 else Where(is_seen, fitted, self._visit_parts(node, term, pinned))

    def _changes_with_time(self, node: Expr, term: Term) -> bool:
        """Within a differential equation, a sum of states or of infusions is over the new rows."""
        functions = self.layout.model.functions
        is_within = term.gives is not None and term.gives.name in functions
        return is_within and any(isinstance(s, Time) or s.name in functions for s in symbols_of(node))

    def _collapsed(self, node: Expr) -> set[str]:
        """The sizes that a node would be a summary over, if the new data could change it."""
        layout, array = self.layout, indexed.array_and_indices(node)[0]
        changed = layout.units & layout.changed
        if array in self._lengths:
            return changed & {symbol.name for symbol in ancestors(layout.model, [array])}
        if isinstance(node, Element):
            return changed & {size for use in layout.subscripts(node) for size in self._fixed_along(*use)}
        if isinstance(node, Largest | Smallest) and summand(node.args[0]) == node.bound[0]:
            return set()  # a place among the rows, such as the first of a group
        sizes = layout.along(summed_indices(node))
        if not sizes or layout.responses & symbols_of(node):
            return sizes  # the responses are about to change
        if not (layout.changed or layout.altered):
            return set()
        if not layout.model.evaluator.is_fixed(node):  # a softmax over alternatives must still sum to 1
            sizes &= layout.first | layout.resized
        return sizes & layout.units

    def _fixed_along(self, subscript: Expr, sizes: set[str]) -> set[str]:
        """`x[1]`, `x[N]` and `x[first[g[i]]]` are at a fixed place. `a[g[i]]` and `a["low"]` name a group."""
        layout = self.layout
        if sizes & layout.rows:
            return set() if layout.indices(subscript) & set(leaves(subscript)) else sizes
        is_label = subscript.is_number and sizes & layout.groups
        return set() if is_label or layout.indices(subscript) else sizes

    def _places_compared(self, node: Expr) -> set[str]:
        """`t == 1` and `t < N` pick rows by their place. `t < N / 2` uses the length as a number."""
        if not isinstance(node, Comparison):
            return set()
        parts = [part for part in sympy.Add.make_args(node.args[0] - node.args[1]) if not part.is_number]
        if not all(part.is_Symbol or (-part).is_Symbol for part in parts):
            return set()
        return self.layout.along(self.layout.indices(node))

    def _divisors(self, product: Expr, term: Term, pinned: set[str]) -> list[Expr]:
        """The factors that go with a sum over the new rows, so that an average does not mix two tables."""
        layout, evaluator = self.layout, self.layout.model.evaluator
        derived = (s for s in symbols_of(product) - layout.density if evaluator.shapes.get(s) == ())
        named = [step.body for symbol in derived for step in evaluator.steps.get(symbol, ())]
        sums = [leaf for leaf in leaves(sympy.Tuple(product, *named)) if not isinstance(leaf, Element)]
        new = [leaf for leaf in sums if self._collapsed(leaf) and self._fitted(leaf, term, pinned) is None]
        if new and not layout.is_in_density(term):
            fixed = filter(evaluator.is_fixed, product.args)
            return [factor for factor in fixed if not layout.indices(factor, along=layout.rows)]
        ranges = {leaf.args[2:] for leaf in new if isinstance(leaf, Total)}
        return [f for f in product.args if all(_is_count(n) and n.args[2:] in ranges for n in leaves(f))]

    def _copy(self, array: Symbol) -> Expr:
        if array.name in self.layout.old.sizes:
            return S(self.layout.old.sizes[array.name])
        if array.name in self.layout.model.functions:  # it is the same function at the fitted rows
            return array
        old = self.layout.fitted.variables[array.name].symbol
        if self.posterior is None and not self.layout.fitted.evaluator.is_fixed(old):
            raise NoFittedValue
        return self._copies.setdefault(array, sympy.Dummy(array.name, real=True))

    def _fill_copies(self) -> None:
        """Named arrays are computed again by the new formulas, so that ties survive rounding."""
        layout, evaluator = self.layout, self.model.evaluator
        again = on_data(self.model, layout.old.sizes | layout.old.values)
        for variable in self.model.variables.values():  # each comes after those that it reads
            if (copy := self._copies.get(variable.symbol)) is not None:
                old = layout.fitted.variables[variable.name].symbol
                evaluator.shapes[copy] = tuple(map(S, layout.fitted.evaluator.shape(old)))
                if layout.fitted.evaluator.is_fixed(old):
                    evaluator.values[copy] = again.values[copy] = again.array(variable.symbol)
                else:
                    self.unknown[old] = copy
        self.model.evaluator = evaluator.forgetting(set(self.unknown.values()))

    def _spelling(self, node: Expr) -> Expr:
        """The same for two sums that differ only in the names of their indices."""

        def renamed(part: Expr) -> Expr:
            loops, depth = enumerate(loops_of(part)), indexed.depth_of(part)
            return part.xreplace({loop.symbol: Symbol(f"{depth} {n}", integer=True) for n, loop in loops})

        free = dict.fromkeys(self.layout.indices(node), Symbol("0", integer=True))
        return indexed.rewrite(node, renamed).xreplace(free)

    @cached_property
    def _lengths(self) -> set[Symbol]:
        """Sizes, and names such as `M = N - 1` that ranges over them read. As numbers, they are summaries."""
        layout, steps = self.layout, self.layout.model.evaluator.steps
        places, sizes = [], layout.units & layout.old.sizes.keys()
        for term in terms_of(layout.model):
            layout.learn(term)
            parts = list(parts_of(term.body))
            loops = [*term.rows.loops, *(loop for part in parts for loop in loops_of(part))]
            places += [end for loop in loops if layout.along([loop.symbol]) & sizes for end in loop[1:]]
            places += [at for part in parts for at, axis in layout.subscripts(part) if axis & layout.rows]

        def names_in(expressions: list[Expr]) -> list[Symbol]:
            names = symbols_of(sympy.Tuple(*expressions)) & steps.keys()
            return [name for name in names if not layout.sizes(*layout.variables[name].shape) & layout.rows]

        lengths = reachable(names_in(places), lambda name: names_in([step.body for step in steps[name]]))
        return {layout.model.variables[size].symbol for size in sizes}.union(lengths)


def _is_count(node: Expr) -> bool:
    if not isinstance(node, Total):
        return False
    term = summand(node.args[0])
    return is_condition(term) or _is_count(term)
