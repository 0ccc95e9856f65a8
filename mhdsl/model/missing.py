"""Missing values: integrated out when nothing else reads them, and otherwise imputed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr, S

from mhdsl.errors import DataError
from mhdsl.functions.logic import Present
from mhdsl.functions.primitive import Less, Where
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.ir.indexed import Element
from mhdsl.ir.steps import Rows, Step
from mhdsl.model.checked import RECORDED, Censored, SampleSite, Variable, written_name
from mhdsl.model.distributions import Custom
from mhdsl.model.left_sides import cover
from mhdsl.model.names import Names, Reference, has_density, last_written, references
from mhdsl.model.scope import Scope
from mhdsl.model.sites import parameter_symbol
from mhdsl.syntax import tree
from mhdsl.syntax.walk import name_of

Imputed = dict[str, list[tuple[tree.Sampling, Reference]]]
ONLY_WHOLE = "a vector with gaps is imputed under MvNormal and MvStudentT only"


def to_impute(statements: Sequence[tree.Statement], names: Names, scope: Scope) -> Imputed:
    """Data that has gaps and a distribution, and that the model also reads; with its `~` statements."""
    values = scope.model.data
    gappy = {name for name in values if np.isnan(values[name]).any()}
    gappy -= scope.dataset.unimputed if scope.dataset else set()
    sites: Imputed = {}
    read: set[str] = set()
    for statement in statements if gappy else ():
        if isinstance(statement, tree.Sampling):
            left = [r for r in references(statement.left) if name_of(r) in names.mentioned(statement.left)]
            target = last_written(left)
            own = name_of(target) if target else ""
            lags = {reference.span.text for reference in left if name_of(reference) == own}
            if len(lags) > 1:
                read.add(own)
            read.update(names.mentioned(statement.left, [own]))
            read.update(names.mentioned(statement.right, [own] if has_density(statement) else []))
            columns = {name_of(reference) for reference in left} & values.keys()
            if target and own in gappy and len(columns) == 1 and id(statement) not in names.targets:
                sites.setdefault(own, []).append((statement, target))
                if _is_multivariate(statement):
                    read.add(own)
        elif isinstance(statement, tree.Define | tree.Equation | tree.Factor):
            read.update(names.mentioned(statement))
    return {name: found for name, found in sites.items() if name in read}


def _is_multivariate(statement: tree.Sampling) -> bool:
    right = statement.right
    return isinstance(right, tree.Call) and right.function.name in ("MvNormal", "MvStudentT")


def complete(scope: Scope, name: str, discrete: bool) -> None:
    """Make the name a parameter that equals the data wherever there is any."""
    declared = scope.variables[name]
    recorded = scope.recorded[name] = replace(declared, symbol=sympy.Dummy(name + RECORDED, real=True))
    scope.evaluator.values[recorded.symbol] = scope.evaluator.values.pop(declared.symbol)
    whole = scope.declare(replace(declared, symbol=parameter_symbol(name, discrete), role="parameter"), True)
    covered = cover(scope, Rows(), whole.shape)
    value = Element(recorded.symbol, *covered.indices)
    rows = covered.rows.where(Present(value))
    scope.define(Step(whole.symbol, covered.indices, rows, value, declared.span))
    if discrete:
        scope.continuous.discard(whole.symbol)


def split(site: SampleSite, recorded: Variable, scope: Scope) -> list[SampleSite]:
    """A likelihood for the rows that have values, and a prior for those that have none."""
    observed = replace(site, variable=recorded, observed=True, via=None)
    absent = _absent_whole(observed, scope) if site.structure else 1 - Present(observed.element)
    _note(scope, site, site.element_rows.where(absent), "imputed")
    if site.distribution.shape and not site.structure:
        # The density is joint, and the gaps are its free arguments.
        rows, flat = site.element_rows.where(absent), Custom("Flat", S.Zero)
        gaps = SampleSite(site.span, site.variable, site.indices, rows, (), flat, False, site.support)
        return [replace(site, observed=True), gaps]
    if site.censored:
        message = f"`{site.variable.name}` is censored, so its missing values cannot be imputed"
        raise DataError(message, hint="remove those rows, or the other statements that read it")
    return [replace(observed, rows=site.rows.where(1 - absent)), replace(site, rows=site.rows.where(absent))]


def _absent_whole(site: SampleSite, scope: Scope) -> Expr:
    """Whether a value is missing. Elements that are tied together must be missing all at once."""
    absent = 1 - Less(0, _count_present(site))
    gaps = scope.evaluator.grid(site.element_rows.where((1 - absent) * (1 - Present(site.element))))
    if gaps.size:
        at = ", ".join(str(int(gaps.flat(scope.evaluator.at(index, gaps))[0])) for index in site.indices)
        name = written_name(site.variable.symbol)
        raise DataError(f"{name}[{at}] is missing, which leaves its vector incomplete", hint=ONLY_WHOLE)
    return absent


def without_missing(site: SampleSite, scope: Scope) -> SampleSite:
    """A response that nothing else reads integrates to 1, so its row is left out."""
    try:
        if not np.isnan(scope.evaluator.array(site.variable.symbol)).any():
            return site
    except NotSupplied:
        return site
    known = _count_present(site)
    site = replace(site, censored=tuple(_decided(part, known) for part in site.censored))
    # A censored row stays, with or without a value: the audit refuses one that needs it.
    kept = Less(0, known + 1 - site.uncensored)
    _note(scope, site, site.rows.where(1 - kept), "integrated out")
    return replace(site, rows=site.rows.where(kept))


def _count_present(site: SampleSite) -> Expr:
    """How many elements of one value are not missing."""
    return Rows(site.event).reduce(Present(site.element))


def _decided(part: Censored, known: Expr) -> Censored:
    """A row with no value, and no word on whether it is censored, is simply missing."""
    stated = Where(known + Present(part.condition), part.condition, 0)
    return part if part.kind == "interval" else replace(part, condition=stated)


def _note(scope: Scope, site: SampleSite, rows: Rows, treatment: str) -> None:
    if count := scope.evaluator.grid(rows).size:
        values = "value is" if count == 1 else "values are"
        scope.model.notes.append(f"`{site.variable.name}`: {count:,} missing {values} {treatment}.")
