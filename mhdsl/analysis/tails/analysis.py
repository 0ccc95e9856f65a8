"""Classifies the tails of a joint density: by proof where one applies, and otherwise by evidence."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mhdsl.analysis.structure import Structure
from mhdsl.analysis.tails.axes import along_an_axis, suspects
from mhdsl.analysis.tails.evidence import by_evidence
from mhdsl.analysis.tails.line import on_a_line
from mhdsl.analysis.tails.rays import coordinate_names
from mhdsl.analysis.tails.space import in_space
from mhdsl.analysis.tails.verdict import Tails, Unsettled
from mhdsl.ir.evaluator import NotSupplied
from mhdsl.passes.joint import Joint
from mhdsl.sampling.target import Target

__all__ = ["Tails", "impropriety", "tails"]


@np.errstate(all="ignore")
def tails(joint: Joint, compiled: Callable[[], Target]) -> Tails:
    """The joint is inlined and summed out. `compiled` is called only for numerical evidence."""
    try:
        return along_an_axis(joint) or _by_theorem(joint)
    except NotSupplied as lacking:
        return Tails(
            "unknown", (f"The tails depend on the data, and `{lacking.args[0].name}` was not given.",)
        )
    except Unsettled as obstacle:
        printed = replace(target := compiled(), settings=np.zeros_like(target.settings))
        return by_evidence(printed, coordinate_names(joint), str(obstacle))


@np.errstate(all="ignore")
def impropriety(joint: Joint) -> str | None:
    """The proof that there is no posterior, if one is found. Proper priors are spared the costly ones."""
    verdict = None
    with suppress(Unsettled):
        verdict = _by_theorem(joint) if suspects(joint) else None
    if verdict is not None and verdict.proved:  # which only a proper density can be
        return None
    with suppress(Unsettled):
        verdict = along_an_axis(joint) or verdict  # this names the coordinate
    return verdict.reason if verdict and verdict.improper else None


def _by_theorem(joint: Joint) -> Tails:
    if any(block.integer for block in joint.blocks) or not joint.blocks:
        return Tails("unknown", ("The theorems are for models whose unknowns are all continuous.",))
    structure = Structure(joint)
    return on_a_line(structure) if structure.dimension == 1 else in_space(structure)
