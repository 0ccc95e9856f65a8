"""A model's worked page: each statement's density and transform, then the log density and gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath
from typing import Protocol

import sympy
from sympy import Add, Expr, S, Symbol

from mhdsl.derivation.document import Document, Json
from mhdsl.derivation.factored import factored_section, marginal_section
from mhdsl.derivation.headings import heading
from mhdsl.derivation.layout import Line, Section, listed, say
from mhdsl.derivation.nodes import Holds, Signed
from mhdsl.derivation.overview import statements_section, transforms_section
from mhdsl.derivation.phrases import definition, qualified
from mhdsl.derivation.printer import Vocabulary
from mhdsl.derivation.sampled import integrated_section, morph_section, recentred_section
from mhdsl.derivation.selection import about
from mhdsl.derivation.statements import Statements
from mhdsl.derivation.tidy import collected, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.derivation.written import WrittenOut
from mhdsl.errors import Error, did_you_mean
from mhdsl.ir.indexed import size_of
from mhdsl.model.checked import CheckedModel, Variable
from mhdsl.passes.joint import Factored, Integrated, Joint, Marginal, Summed
from mhdsl.passes.recentre import Recentring, jacobian_term
from mhdsl.sampling.morph import Morph
from mhdsl.syntax import parser, tree
from mhdsl.syntax.walk import nodes_in

ONE_LINE = 40  # nodes in a log density that needs no line for each statement
MOST_LABELS = 8
LONG_MODEL = 5  # `~` statements, from which a page opens with an overview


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

    They describe the model's own coordinates; or for a fit, those after any integral, recentring and morph.
    """

    def __init__(
        self,
        stages: Stages,
        collapses: Callable[[], Sequence[str]] | None = None,
        recentring: Recentring | None = None,
        morph: Morph | None = None,
        notes: Sequence[str] = (),
        integrated: Sequence[Integrated | Factored | Marginal] = (),
    ) -> None:
        self._stages, self._collapses, self._notes = stages, collapses, notes
        self._recentring, self._morph, self._integrated = recentring or (), morph, integrated
        self._only: Sequence[str] | None = None

    @property
    def title(self) -> str:  # type: ignore[override]
        name = PurePath(self._stages.reparameterised.model.source.name).name
        return "A derivation" if name.startswith("<") else f"The derivation of {name}"

    def only(self, *names: str) -> Derivation:
        """The overview, and then what concerns these variables alone."""
        known = [v.name for v in self._stages.reparameterised.model.variables.values() if v.role != "size"]
        for name in names:
            if name not in known:
                raise Error(f"the model has no variable `{name}`", hint=did_you_mean(name, known))
        page = Derivation(
            self._stages, self._collapses, self._recentring, self._morph, self._notes, self._integrated
        )
        page._only = names
        return page

    def brief(self) -> Derivation:
        """The overview alone: the statements, and a table of transforms."""
        return self.only()

    @cached_property
    def _has_equations(self) -> bool:
        return any(isinstance(statement, tree.Equation) for statement in self._statements)

    @cached_property
    def _joint(self) -> Joint:
        if not self._has_equations:
            return self._stages.reparameterised
        from mhdsl.derivation.equations import as_written

        return as_written(self._stages.reparameterised)

    @cached_property
    def _worked(self) -> Worked:
        joint = self._joint
        has_integers = any(block.integer for block in joint.blocks)
        sampled = self._stages.joint.blocks if has_integers else ()
        return Worked(joint, {block.coordinate for block in sampled})

    @cached_property
    def _written(self) -> WrittenOut:
        jacobians = [term for term in self._stages.joint.terms if term.kind == "jacobian"]
        jacobians += [jacobian_term(fitted.prior) for fitted in self._recentring]
        sampled = self._stages.marginalised if self._recentring else self._stages.joint
        return WrittenOut(sampled, jacobians, self._recentring, self._morph)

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

    def json(self) -> dict[str, Json]:
        lines = {section["heading"]: section["lines"] for section in self._json_sections()}
        coordinates = list(dict.fromkeys(block.coordinate.name for block in self._worked.joint.blocks))
        results = {"log_density": lines.get("Log density", []), "gradient": lines.get("Gradient", [])}
        return super().json() | results | {"coordinates": coordinates}

    @cached_property
    def _statements(self) -> Sequence[tree.Statement]:
        return parser.parse(self._stages.reparameterised.model.source)

    def _vocabulary(self) -> Vocabulary:
        functions = [s.name.name for s in self._statements if isinstance(s, tree.Function)]
        numbers = {
            S(node.value) for node in nodes_in(tuple(self._statements)) if isinstance(node, tree.Number)
        }
        decimals = sorted(number for number in numbers if len(str(number.p).rstrip("0")) > 1)
        shapes = {array.name: shape for array, shape in self._worked.shapes.items()}
        return Vocabulary(shapes, [*functions, *self._worked.joint.model.functions], decimals)

    def _sections(self) -> Iterator[Section]:
        worked, statements = self._worked, self._statements
        yield _data(worked.joint.model)
        if self._only is not None or sum(isinstance(s, tree.Sampling) for s in statements) >= LONG_MODEL:
            yield statements_section(statements)
            yield transforms_section(worked, self._joint.blocks)
        if self._only is not None and not self._only:
            return
        by_heading = {heading(statement.span): statement for statement in statements}
        sections = [replace(s, statement=by_heading.get(s.heading)) for s in self._details()]
        yield from sections if self._only is None else about(self._only, sections, worked)

    def _details(self) -> Iterator[Section]:
        worked = self._worked
        yield from Statements(self._joint, worked).sections()
        if self._has_equations:
            from mhdsl.derivation.equations import sections

            yield from sections(worked.joint.model)
        yield from (_summed_out(worked, summed) for summed in worked.joint.summed)
        yield _log_density(worked)
        yield _gradient(worked)
        for part in self._integrated:
            if isinstance(part, Marginal):
                yield marginal_section(part)
            else:
                yield (
                    factored_section(part, worked) if isinstance(part, Factored) else integrated_section(part)
                )
        collapses = self._collapses() if self._collapses else ()
        yield Section("How the data is collapsed", [Line("", sentence) for sentence in collapses])
        yield from (recentred_section(fitted, *map(worked.unused, "ms")) for fitted in self._recentring)
        if self._morph is not None:
            yield morph_section(self._morph)
        yield Section("Sampler", [Line("", note) for note in self._notes])


def _data(model: CheckedModel) -> Section:
    def declaration(array: Variable) -> str:
        shaped = f"{array.name}[{', '.join(map(str, array.shape))}]"
        return f"{shaped} in {array.labelled}" if array.labelled else shaped

    section = Section("Data")
    declared = [variable for variable in model.variables.values() if variable.role in ("data", "size")]
    if arrays := [declaration(variable) for variable in declared if variable.shape]:
        section.tell("", ", ".join(arrays))
    scalars = [variable.symbol for variable in declared if not variable.shape]
    if scalars and model.dataset is None:
        section.add("", "{}: not given, so left symbolic", listed(scalars))
    elif scalars:
        values = model.evaluator.values
        section.tell("", listed(say("{} = {}", name, sympy.Float(float(values[name]))) for name in scalars))
    for size, labels in model.dataset.labels.items() if model.dataset else ():
        if labels != tuple(range(1, len(labels) + 1)):
            shown = ", ".join(f"{k} is {label}" for k, label in enumerate(labels[:MOST_LABELS], 1))
            section.tell("", f"Along {size}, {shown}" + (", ..." if labels[MOST_LABELS:] else "."))
    section.tell("", *(note for note in model.notes if "normaliser" not in note))  # statements show those
    return section


def _summed_out(worked: Worked, summed: Summed) -> Section:
    unknown = summed.variable
    aside = "" if summed.first == 1 else say("state 1 is the value {}", summed.first)
    if summed.code is not None:
        aside = say("each of the {} states is one combination of its elements", summed.width)
    section = Section(f"{unknown.name} is summed out", aside=aside)
    if summed.given:
        others = {other.symbol: other.variable.symbol for other in worked.joint.summed}
        section.add("given", "the state of {}", listed(read.xreplace(others) for read in summed.given))
    for label, steps in worked.tables[unknown.symbol].items():
        section.tell(label, *map(definition, steps))
    return section


def _log_density(worked: Worked) -> Section:
    section, totals = Section("", title="Log density"), worked.totals
    if sum(map(size_of, totals)) <= ONE_LINE:
        totals = [collected(tidy(Add(*totals)), worked.varying)]
    is_brief = len(totals) == len(worked.slopes) == 1 and not worked.slopes[0].indices
    section.add("log density", "{}" if is_brief else "ℓ = {}", totals[0])
    section.tell("", *(say("    {}", Signed(total)) for total in totals[1:]))
    section.tell("  where", *map(definition, worked.parts))
    if walls := [qualified(Holds(condition), rows) for condition, rows in worked.walls]:
        section.tell("  provided", *walls, say("and -∞ elsewhere"))
    return section


def _gradient(worked: Worked) -> Section:
    section = Section("", title="Gradient")
    slopes = [step for step in worked.slopes if step.body != 0 or step.rows.loops or not step.indices]
    if not slopes:
        section.tell("gradient", "none: no coordinate is continuous")
    elif len(slopes) == 1 and not slopes[0].indices:
        section.add("gradient", "{}", slopes[0].body)
    else:
        section.tell("gradient", *(say("{} = {}", step.left, step.body) for step in slopes))
    return section
