"""What is known about a density's tails, and why."""

from __future__ import annotations

import html
import textwrap
from dataclasses import dataclass
from typing import Literal

from mhdsl.sampling.morph import Morph

Kind = Literal["super-exponential", "exponential", "sub-exponential", "unknown"]
HEAVIEST_FIRST: tuple[Kind, ...] = ("unknown", "sub-exponential", "exponential", "super-exponential")
MORPHS: dict[Kind, Morph] = {"exponential": Morph(r=1, p=3), "sub-exponential": Morph(b=1, r=1, p=3)}
THEOREMS: dict[Kind, str] = {
    "super-exponential": "Johnson and Geyer's Theorem 1",
    "exponential": "Johnson and Geyer's Theorems 2 and 4, then 1",
    "sub-exponential": "Johnson and Geyer's Theorems 3 and 5, then 2, 4 and 1",
}
WITHOUT_THEOREM_5 = "Johnson and Geyer's Theorem 3, then 2, 4 and 1"
ISOPERIMETRY = "Cheeger's inequality, for a log-concave density"
FLAWS = {
    "singularity": "The density is not shown to be positive, finite and smooth everywhere.",
    "jump": "The density may have jumps, and the theorems need it to be continuously differentiable.",
    "kink": "The density has kinks, and the theorems need it to be continuously differentiable.",
}
WIDTH, LEFT = 88, 'style="text-align:left"'


class Unsettled(Exception):
    """An argument does not apply. The message says why, in a sentence."""


@dataclass(frozen=True, repr=False)
class Tails:
    """The tails of a density π in its printed coordinates. With n = x / |x|, they are super-exponentially,
    exponentially or sub-exponentially light as limsup n·∇log π is -∞, negative or 0."""

    kind: Kind
    steps: tuple[str, ...]  # the reasoning, a sentence or two each
    morph: Morph | None = None  # the one to use
    theorem: str | None = None  # what proves a random walk, under that morph, geometrically ergodic
    curvature: bool | None = None  # whether limsup n·∇π / |∇π| < 0; None if that is not settled
    improper: bool = False  # shown to have no finite integral
    numerical: bool = False  # the kind and the morph rest on numerical evidence alone

    @property
    def proved(self) -> bool:
        """Whether a random walk, under `morph`, is proved geometrically ergodic."""
        return self.theorem is not None

    @property
    def reason(self) -> str:
        return " ".join(self.steps)

    def _findings(self) -> list[tuple[str, str]]:
        kind = "unknown" if self.kind == "unknown" else f"{self.kind}ly light"
        evidence = " (numerical evidence only)" if self.numerical and self.kind != "unknown" else ""
        maps = "exponential after polynomial" if self.morph and self.morph.is_exponential else "polynomial"
        walk = "a random walk on the morphed density" if self.morph else "a random walk"
        return [
            ("tails", "improper: the density has no finite integral" if self.improper else kind + evidence),
            ("curvature", {True: "holds", False: "fails", None: "not settled"}[self.curvature]),
            ("morph", f"{self.morph} ({maps})" if self.morph else "none needed" if self.proved else "none"),
            ("theorem", self.theorem or "none applies"),
            ("proved", f"yes: {walk} is geometrically ergodic" if self.proved else "no"),
        ]

    def __repr__(self) -> str:
        findings = [f"{label:<11}{finding}" for label, finding in self._findings()]
        steps = [
            textwrap.fill(
                step, WIDTH, initial_indent=f"{number}. ", subsequent_indent="   ", break_on_hyphens=False
            )
            for number, step in enumerate(self.steps, 1)
        ]
        return "\n".join([*findings, "", *steps])

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th {LEFT}>{label}</th><td {LEFT}>{html.escape(text)}</td></tr>"
            for label, text in self._findings()
        )
        return f"<table>{rows}</table><ol>{''.join(f'<li>{html.escape(s)}</li>' for s in self.steps)}</ol>"


def by_the_paper(kind: Kind, steps: list[str], is_polynomial: bool = True) -> Tails:
    """The verdict when the hypotheses of Johnson and Geyer's theorems hold, and the curvature condition.

    Of a sub-exponential density, their Theorem 5 asks that |∇log π| ≤ C/|x|, as for a polynomial tail.
    """
    theorem = THEOREMS[kind] if is_polynomial or kind != "sub-exponential" else WITHOUT_THEOREM_5
    return Tails(kind, (*steps, *_CONSEQUENCES[kind]), MORPHS.get(kind), theorem, curvature=True)


def without_a_morph(kind: Kind, steps: list[str], is_concave: bool) -> Tails:
    if not is_concave:
        return Tails(kind, tuple(steps))
    steps.append(
        "A plain random walk accepts a fixed share of steps from every point, and a log-concave density has "
        "no bottleneck. Together these give the walk a spectral gap."
    )
    return Tails(kind, tuple(steps), theorem=ISOPERIMETRY)


def improper(steps: list[str]) -> Tails:
    return Tails("unknown", (*steps, "There is no posterior to sample. Use a proper prior."), improper=True)


_CONSEQUENCES = {
    "super-exponential": (),
    "exponential": ("The polynomial morph makes the density super-exponentially light, with curvature.",),
    "sub-exponential": (
        "With no moment generating function, no plain random walk is geometrically ergodic. The exponential "
        "and polynomial morphs together make the density super-exponentially light, with curvature.",
    ),
}
