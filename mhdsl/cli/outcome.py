"""How `sample` and `summary` present a fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mhdsl.cli.streams import Status, json_text, show, tell, tell_each

if TYPE_CHECKING:
    from mhdsl.questions.fit import Fit


def present(
    fit: Fit, names: Sequence[str], as_json: bool, full: bool, interval: float, option: str = ""
) -> Status:
    """`option` is the one that adds a quantity to the table."""
    from mhdsl.results.naming import listed

    summary = fit.summary(*names, full=full, interval=interval)
    tell_each("note", fit.notes)
    if as_json:
        run = {
            "kernel": fit.run.kernel,
            "chains": fit.chains,
            "draws": fit.draws,
            "warmup": int(fit.run.warmup),
            "seed": int(fit.seed),
            "interrupted": bool(fit.run.interrupted),
            "acceptance_rates": [r if math.isfinite(r) else None for r in fit.acceptance_rates.tolist()],
            "acceptance_errors": [e if math.isfinite(e) else None for e in fit.acceptance_errors.tolist()],
        }
        verdict = {"ok": fit.ok, "problems": fit.problems, "notes": [*fit.notes, *summary.notes]}
        show(json_text({**verdict, **run, "summary": summary.to_dict()}))
    else:
        show(f"{summary}\n\n{fit.description}\n{fit.conclusion}")
        unshown = [fit.quantity(name) for name in fit if name not in (names or fit.summarised)]
        functions = list(
            dict.fromkeys(
                q.part_of for q in unshown if q.part_of and q.part_of not in fit.posterior.quantities
            )
        )
        if option and (others := [q.name for q in unshown if not q.part_of]):
            tell(f"Not shown: {listed(others)}. Ask with {option} {others[-1]}.")
        if option and functions:
            tell(
                f"The report draws {listed(functions)}. Ask for a value with {option} '{functions[-1]}(...)'."
            )
    tell_each("problem", fit.problems)
    return Status.RESULT if fit.ok else Status.UNRELIABLE
