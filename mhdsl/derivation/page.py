"""A model's worked page: each statement's density and transform, then the log density and gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import sympy
from sympy import Add, Expr, S, Symbol

from mhdsl.derivation.layout import Document, Section, listed, say
from mhdsl.derivation.nodes import Holds, Signed
from mhdsl.derivation.phrases import equation, qualified
from mhdsl.derivation.sampled import morph_section, recentred_section
from mhdsl.derivation.statements import Statements
from mhdsl.derivation.tidy import collected, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.derivation.written import WrittenOut
from mhdsl.ir.indexed import size_of
from mhdsl.passes.joint import Joint
from mhdsl.passes.recentre import Recentring, jacobian_term
from mhdsl.sampling.morph import Morph

ONE_LINE = 40  # nodes in a log density that needs no line for each statement
MOST_LABELS = 8


class Stages(Protocol):
    """The densities that a page reads. `mhdsl.pipeline` describes them."""

    @property
    def reparameterised(self) -> Joint: ...
    @property
    def joint(self) -> Joint: ...
    @property
    def marginalised(self) -> Joint: ...


class Derivation(Document):
    """`str` gives the page as text. The properties are plain SymPy, with the data written in.

    They describe what the page ends with: the density after any recentring and morph.
    """

    def __init__(
        self,
        stages: Stages,
        collapses: Callable[[], Sequence[str]] | None = None,
        recentring: Recentring | None = None,
        morph: Morph | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._stages, self._collapses, self._notes = stages, collapses, notes
        self._recentring, self._morph = recentring or (), morph

    @cached_property
    def _worked(self) -> Worked:
        joint = self._stages.reparameterised
        has_integers = any(block.integer for block in joint.blocks)
        sampled = self._stages.joint.blocks if has_integers else ()
        return Worked(joint, {block.coordinate for block in sampled})

    @cached_property
    def _written(self) -> WrittenOut:
        printed, recentring = self._stages.joint, self._recentring
        jacobians = [term for term in printed.terms if term.kind == "jacobian"]
        jacobians += [jacobian_term(fitted.prior) for fitted in recentring]
        return WrittenOut(
            self._stages.marginalised if recentring else printed, jacobians, recentring, self._morph
        )

    @property
    def coordinates(self) -> tuple[Symbol, ...]:
        """One symbol for each coordinate, in the order of a position."""
        return self._written.coordinates

    @property
    def log_density(self) -> Expr:
        """Of the coordinates, with all constants and Jacobians."""
        return self._written.log_density

    @property
    def log_jacobian(self) -> Expr:
        """The part of `log_density` that comes from the changes of variable."""
        return self._written.log_jacobian

    @property
    def gradient(self) -> tuple[Expr, ...]:
        """The derivative of `log_density` in each coordinate, and 0 for a whole number."""
        return self._written.gradient

    def json(self) -> dict[str, Any]:
        page = super().json()
        for key, label in (("log_density", "log density"), ("gradient", "gradient")):
            section = next(s for s in page["sections"] if s["lines"] and s["lines"][0]["label"] == label)
            page[key] = section["lines"]
        blocks = self._worked.joint.blocks
        page["coordinates"] = list(dict.fromkeys(block.coordinate.name for block in blocks))
        return page

    def _shapes(self) -> Mapping[str, Sequence[Expr]]:
        return {array.name: shape for array, shape in self._worked.shapes.items()}

    def _sections(self) -> list[Section]:
        sections = [
            self._data(),
            *Statements(self._stages.reparameterised, self._worked).sections(),
            *self._summed_out(),
            self._log_density(),
            self._gradient(),
            self._sentences("How the data is collapsed", self._collapses() if self._collapses else ()),
            *self._sampled(),
        ]
        return [section for section in sections if section.lines]

    @staticmethod
    def _sentences(heading: str, sentences: Iterable[str]) -> Section:
        section = Section(heading)
        for sentence in sentences:
            section.tell("", sentence)
        return section

    def _data(self) -> Section:
        model, section = self._worked.joint.model, Section("Data")
        declared = [variable for variable in model.variables.values() if variable.role in ("data", "size")]
        arrays = (
            f"{v.name}[{', '.join(map(str, v.shape))}]" + f" in {v.labelled}" * bool(v.labelled)
            for v in declared
            if v.shape
        )
        if shapes := ", ".join(arrays):
            section.tell("", shapes)
        scalars = [v.symbol for v in declared if not v.shape]
        if scalars and model.dataset is None:
            section.add("", "{}: not given, so left symbolic", listed(scalars))
        elif scalars:
            values = (sympy.Float(float(model.evaluator.values[symbol])) for symbol in scalars)
            section.add("", "{}", listed(map(say, ["{} = {}"] * len(scalars), scalars, values)))
        for size, labels in model.dataset.labels.items() if model.dataset else ():
            if labels != tuple(range(1, len(labels) + 1)):
                shown = ", ".join(f"{k} is {label}" for k, label in enumerate(labels[:MOST_LABELS], 1))
                section.tell("", f"Along {size}, {shown}" + (", ..." if labels[MOST_LABELS:] else "."))
        for note in model.notes:
            if "normaliser" not in note:  # those are shown with their statements
                section.tell("", note)
        return section

    def _summed_out(self) -> Iterator[Section]:
        for summed in self._worked.joint.summed:
            unknown = summed.sites[0].variable.symbol
            section = Section(f"{unknown.name} is summed out")
            value = say("state 1 is the value {}", summed.low)
            section.aside = value if summed.low != 1 else None
            labels = iter(
                ("each state", "each move", "forward") if summed.pair is not None else ("each state",)
            )
            previous = None
            for step in self._worked.tables[unknown]:
                section.add(
                    next(labels) if step.array != previous else "",
                    "{}",
                    equation(step.left, step.body, step.rows),
                )
                previous = step.array
            yield section

    def _log_density(self) -> Section:
        worked, section = self._worked, Section("", title="Log density")
        totals = worked.totals or [S.Zero]
        if sum(map(size_of, totals)) <= ONE_LINE:
            totals = [collected(tidy(Add(*totals)), worked.varying)]
        single = len(totals) == len(worked.slopes) == 1 and not worked.slopes[0].indices
        section.add("log density", "{}" if single else "ℓ = {}", totals[0])
        for total in totals[1:]:
            section.add("", "    {}", Signed(total))
        for k, step in enumerate(worked.parts):
            section.add("" if k else "  where", "{}", equation(step.left, step.body, step.rows))
        for k, (condition, rows) in enumerate(worked.walls):
            section.add("" if k else "  provided", "{}", qualified(Holds(condition), rows))
        if worked.walls:
            section.add("", "and -∞ elsewhere")
        return section

    def _gradient(self) -> Section:
        section = Section("", title="Gradient")
        slopes = [
            step for step in self._worked.slopes if step.body != 0 or step.rows.loops or not step.indices
        ]
        if len(slopes) == 1 and not slopes[0].indices:
            section.add("gradient", "{}", slopes[0].body)
        elif not slopes:
            section.tell("gradient", "none: no coordinate is continuous")
        else:
            for k, step in enumerate(slopes):
                section.add("" if k else "gradient", "{} = {}", step.left, step.body)
        return section

    def _sampled(self) -> Iterator[Section]:
        location, scale = map(self._worked.unused, "ms")
        for fitted in self._recentring:
            yield recentred_section(fitted, location, scale)
        if self._morph is not None:
            yield morph_section(self._morph)
        yield self._sentences("Sampler", self._notes)
