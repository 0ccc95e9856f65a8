"""How far the posterior moves when the prior or likelihood is raised to a power (Kallioinen et al.)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import sympy
from arviz_stats.base import array_stats

from mhdsl.errors import Error, counted
from mhdsl.ir.indexed import array_and_indices, parts_of
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.distributions import Named
from mhdsl.results.diagnostics import as_columns, unwrapped
from mhdsl.results.inference import FAILED_RUN, Inference
from mhdsl.results.naming import UnknownName, element_names, listed
from mhdsl.results.summary import LONGEST_TABLE
from mhdsl.results.table import Row, Rows, Table
from mhdsl.sampling.target import Floats
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Recomputed

POWERS = 0.99, 1.01
THRESHOLD = 0.05  # as in ArviZ: a normal's mean then moves by about 0.3 sd when the power is doubled
FEWEST_DRAWS = 100
CONFLICT, WEAK_DATA = "prior and data may conflict", "the prior decides it"


class Sensitivity(Rows):
    """For each element, its sensitivity to the `prior` and to the `likelihood`."""

    def __init__(
        self, rows: dict[str, Row], priors: Sequence[str], problems: Sequence[str], full: bool
    ) -> None:
        self._rows, self.priors, self.problems, self._full = rows, list(priors), list(problems), full

    @property
    def rows(self) -> dict[str, Row]:
        return self._rows

    @property
    def findings(self) -> dict[str, str]:
        """What it means, for each element that follows the prior."""
        following = {name: row for name, row in self.rows.items() if row["prior"] >= THRESHOLD}
        return {n: CONFLICT if row["likelihood"] >= THRESHOLD else WEAK_DATA for n, row in following.items()}

    def table(self) -> Table:
        findings, most = self.findings, None if self._full else LONGEST_TABLE
        shown = set(sorted(self, key=lambda name: -np.nan_to_num(self[name]["prior"]))[:most])
        rows = [
            [name, f"{row['prior']:.3f}", f"{row['likelihood']:.3f}", findings.get(name, "")]
            for name, row in self.items()
            if name in shown
        ]
        if len(shown) < len(self):
            rows.append([f"... {len(self) - len(shown):,} that follow the prior less"])
        conclusion = (
            f"The sensitivity to them is {THRESHOLD} or more for {listed(list(findings)) or 'nothing'}."
        )
        scaled = f"The priors of {listed(self.priors, 12)} were scaled. {conclusion}"
        return Table(["", "prior", "likelihood", ""], rows, [scaled, *self.problems])


def sensitivity(
    fit: Inference, model: BoundModel, names: Sequence[str], priors: Sequence[str] | None, full: bool
) -> Sensitivity:
    if (total := fit.chains * fit.draws) < FEWEST_DRAWS:
        raise Error(f"the fit has {counted(total, 'draw')}, and power scaling needs at least {FEWEST_DRAWS}")
    log_priors, joint = fit.posterior.log_priors(fit.run), model.joint
    # A process, or a prior with a point mass, is known by its own name and not by those of its parts.
    written = {name: model.checked.variables[name].part_of or name for name in log_priors}
    if priors is None:
        priors = [name for name in _stated_priors(model.checked) if name in log_priors]
    for name in (name for name in priors if name not in (*written, *written.values())):
        raise UnknownName.among(name, dict.fromkeys(written.values()), "the list of the fit's priors")
    scaled = [name for name, whole in written.items() if name in priors or whole in priors]
    if not priors:
        raise Error(
            "the model has no prior of its own to scale", hint="name some, with `priors` or `--prior`"
        )
    # The pointwise terms would not do: where they are each given the others, they have another sum.
    terms = [t for t in joint.terms if t.kind in ("factor", "marginal") or (t.site and t.site.observed)]
    logs = Recomputed(fit.posterior, model).afterwards(fit.run).totals(joint, {"likelihood": terms})
    weights = {"prior": _weights(np.sum([log_priors[name] for name in scaled], axis=0))}
    weights["likelihood"] = _weights(logs["likelihood"])
    rows: dict[str, Row] = {}
    for name in names:
        quantity, columns = fit.quantity(name), np.asarray(as_columns(fit[name]), float)
        if quantity.period:
            columns = unwrapped(columns, fit.estimates(name).mean, quantity.period)
        for element, values in zip(element_names(quantity), np.moveaxis(columns, -1, 0), strict=True):
            rows[element] = {part: _distance(values, own) for part, own in weights.items()}
    problems = [] if fit.ok else [FAILED_RUN]
    return Sensitivity(rows, list(dict.fromkeys(written[name] for name in scaled)), problems, full)


def _weights(logs: Floats) -> list[Floats]:
    """Of the draws, at each of the powers. There are none if the density is flat."""
    if not np.isfinite(logs).all():
        raise Error("the log density is not finite at every draw, so it cannot be scaled")
    if np.ptp(logs) <= 1e-10 * np.abs(logs).max():
        return []
    found = []
    for power in POWERS:
        try:
            found.append(np.exp(array_stats.power_scale_lw(logs, power, axis=(0, 1))))
        except ValueError:  # the largest are all equal, as with discrete parameters: no tail to smooth
            found.append(np.exp((power - 1) * (logs - logs.mean())))
    return found


def _distance(values: Floats, weights: Sequence[Floats]) -> float:
    if not (weights and np.ptp(values)):
        return 0.0
    with np.errstate(all="ignore"):
        return float(array_stats.power_scale_sense(values, *weights, *POWERS))


def _stated_priors(model: CheckedModel) -> list[str]:
    """Those at the top of the hierarchy. A prior of group effects is part of the model's structure."""
    is_stated: dict[str, bool] = {}
    for site in model.priors:
        if model.is_process(site.variable.part_of):
            continue
        is_top = model.evaluator.is_fixed(site.distribution.dependencies) or not site.variable.shape
        name = site.variable.name
        is_stated[name] = is_stated.get(name, True) and is_top and not _is_standardised(model, site)
    return [name for name in is_stated if is_stated[name]]


def _is_standardised(model: CheckedModel, site: SampleSite) -> bool:
    """Like `z` in `a = mu + tau * z`: an array of standard normals, which an unknown multiplies."""
    distribution, symbol = site.distribution, site.variable.symbol
    spelt = (distribution.name, *distribution.arguments) if isinstance(distribution, Named) else ()
    if spelt != ("Normal", 0, 1) or not site.variable.shape:
        return False
    if site.variable.part_of:  # a slab, which its switch multiplies
        return False
    bodies = [*(step.body for step in model.definitions), *(s.distribution.dependencies for s in model.sites)]
    for product in (part for body in bodies for part in parts_of(body) if isinstance(part, sympy.Mul)):
        unknown = [factor for factor in product.args if not model.evaluator.is_fixed(factor)]
        if len(unknown) > 1 and any(array_and_indices(factor)[0] == symbol for factor in unknown):
            return True
    return False
