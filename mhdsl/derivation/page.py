"""A model's worked page: each statement's density and transform, then the log density and gradient."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sympy
from sympy import Add, Expr, S, Symbol

from mhdsl.derivation.layout import Document, Section, listed, say
from mhdsl.derivation.nodes import Holds, Signed
from mhdsl.derivation.phrases import derivative, equation, over_rows, qualified
from mhdsl.derivation.statements import Statements
from mhdsl.derivation.tidy import collected, neat, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.functions.primitive import LessEqual, Where
from mhdsl.ir.indexed import Element, size_of, symbols_of
from mhdsl.model.checked import CheckedModel
from mhdsl.passes.inline import inline
from mhdsl.passes.joint import Joint, reparameterise
from mhdsl.passes.marginalise import marginalise
from mhdsl.sampling.target import shift_and_spread

if TYPE_CHECKING:
    from mhdsl.derivation.exact import Exact
    from mhdsl.passes.joint import Recentred
    from mhdsl.sampling.morph import Morph

ONE_LINE = 40  # nodes in a log density that needs no line for each statement
MOST_LABELS = 8


class Derivation(Document):
    """`str` gives the page as text. `coordinates`, `log_density` and `log_jacobian` are plain SymPy."""

    def __init__(
        self,
        model: CheckedModel,
        morph: Morph | None = None,
        *,
        collapses: Callable[[], Sequence[str]] | None = None,
        sampled: Sequence[tuple[str, Sequence[str]]] = (),
        priors: Sequence[Recentred] = (),
    ) -> None:
        self._model, self._morph = model, morph
        self._collapses, self._sampled, self._sites = collapses, sampled, priors

    @cached_property
    def _joint(self) -> Joint:
        return reparameterise(self._model)

    @cached_property
    def _worked(self) -> Worked:
        return Worked(self._joint)

    @cached_property
    def _exact(self) -> Exact:
        from mhdsl.derivation.exact import Exact

        return Exact(marginalise(inline(self._joint)))

    @property
    def coordinates(self) -> tuple[Symbol, ...]:
        """One symbol for each coordinate, in the order that the model's density methods take them."""
        return tuple(self._exact.coordinates)

    @property
    def log_density(self) -> Expr:
        """In the coordinates, with the data written in, all constants and the Jacobian. Before any morph."""
        return self._exact.plain_log_density

    @property
    def log_jacobian(self) -> Expr:
        """The part of `log_density` that comes from the change to coordinates."""
        return self._exact.plain_log_jacobian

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
            *Statements(self._joint, self._worked).sections(),
            *self._summed_out(),
            self._log_density(),
            self._gradient(),
            self._sentences("How the data is collapsed", self._collapses() if self._collapses else ()),
            *self._recentred(),
            self._morphed(),
            *(self._sentences(heading, sentences) for heading, sentences in self._sampled),
        ]
        return [section for section in sections if section.lines]

    @staticmethod
    def _sentences(heading: str, sentences: Iterable[str]) -> Section:
        section = Section(heading)
        for sentence in sentences:
            section.tell("", sentence)
        return section

    def _data(self) -> Section:
        model, section = self._model, Section("Data")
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

    def _recentred(self) -> Iterator[Section]:
        for prior in self._sites:
            block, name = prior.block, prior.printed.name
            section = Section(f"{name} is recentred for sampling", aside=over_rows(block.rows))
            x = Element(prior.printed, *block.indices)
            m, s, *arrays = map(self._worked.unused, "msvwc")
            moved, precision, centre = (Element(array, *block.indices) for array in arrays)
            shift, spread = shift_and_spread(m, s, precision, centre, S.Half)
            section.add("given", "{} = {},  {} = {}", m, neat(prior.location), s, neat(prior.scale))
            for z in (
                read for read in symbols_of(prior.location) if read.is_Dummy and read.name == f"z_{name}"
            ):
                section.add("", "{} = {}", Element(z, *block.indices), (x - m) / s)
            section.add("transform", "{} = {}", x, m + s * shift + s * spread * moved)
            section.add("Jacobian", "{} = {}", derivative(x, moved), s * spread)
            section.add("", "the sampler moves {}, and warm-up fits {} and {}", moved, precision, centre)
            section.add("", "{} = 0 is plain non-centring; any values give the same posterior", precision)
            yield section

    def _morphed(self) -> Section:
        section, morph = Section(f"Morph: {self._morph}"), self._morph
        if morph is None or not (morph.is_polynomial or morph.is_exponential):
            return section
        from mhdsl.transforms import radial

        maps = radial.radial_maps(morph)
        centre = morph.center if isinstance(morph.center, tuple) else (morph.center,)
        at = listed(map(sympy.Float, centre[:12]))
        section.add(
            "transform",
            "β = c + f(s) γ/s,  s = |γ|,  c = "
            + ("{}" if len(centre) == 1 else "({})" if len(centre) <= 12 else "({}, …)"),
            at,
        )
        section.add("", "β holds the k continuous coordinates above, and the sampler moves γ")
        marks = ["₁", "₂"] if len(maps) == 2 else [""]
        if len(maps) == 2:
            section.add("", "f(s) = f₂(f₁(s))")
        for mark, piece in zip(marks, maps, strict=True):
            section.add(piece.name, f"f{mark}(s) = {{}}", _cases(piece, piece.inner.f, piece.outer.f))
            slopes = _cases(piece, piece.inner.log_jacobian, piece.outer.log_jacobian)
            section.add("Jacobian", f"log J{mark}(s) = {{}}", slopes)
        total = "log J₁(s) + log J₂(f₁(s))" if len(maps) == 2 else "log J(s)"
        section.add("morphed", f"ℓ(β) + {total}")
        return section


def _cases(radial: Any, inner: Expr, outer: Expr) -> Expr:
    from mhdsl.transforms.radial import s

    return outer if radial.knot == 0 else Where(LessEqual(s, radial.knot), inner, outer)
