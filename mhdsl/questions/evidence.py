"""The evidence for a model: the probability of its data, with every unknown integrated out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from mhdsl.errors import Error, ModelError, counted
from mhdsl.ir.grid import Grid
from mhdsl.model.build import check_model
from mhdsl.model.checked import CheckedModel, SampleSite
from mhdsl.model.constraints import is_restricted
from mhdsl.model.distributions import Custom
from mhdsl.questions.bridge import Integral, integral
from mhdsl.results.inference import FAILED_RUN, Inference
from mhdsl.results.progress import progress_bar
from mhdsl.results.summary import rounded
from mhdsl.results.table import Table, Tabular
from mhdsl.sampling import evaluate
from mhdsl.sampling.target import Floats
from mhdsl.syntax import tree
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Recomputed
from mhdsl.workflow.posterior import ModelPosterior
from mhdsl.workflow.sample import from_printed, sample

FEWEST_DRAWS = 200  # in all
LARGEST_ERROR = 0.25  # beyond it, a few points decide the estimate and its error alike


@dataclass(frozen=True, repr=False)
class Evidence(Tabular):
    log: float
    mcse: float
    problems: Sequence[str] = ()

    def table(self) -> Table:
        cells = [rounded(value, max(self.mcse, 1e-6)) for value in (self.log, self.mcse)]
        return Table(["", "estimate", "mcse"], [["log evidence", *cells]], self.problems)


def evidence(model: BoundModel, fit: Inference) -> Evidence:
    left_out = _restricted_normalisers(model)
    if any(problem.startswith("Label switching") for problem in fit.problems):
        message = "the components can trade labels, so the chains may hold only one of several equal modes"
        raise Error(message, hint="make their locations `ordered`, which leaves the evidence as it is")
    found = log_integral(model, fit)
    return Evidence(found.log + left_out, found.mcse, [] if fit.ok else [FAILED_RUN])


def log_integral(model: BoundModel, fit: Inference) -> Integral:
    """Of the model's density as it stands, with whatever constants it has."""
    if (total := fit.chains * fit.draws) < FEWEST_DRAWS or fit.draws < 16:
        raise Error(f"the fit has {counted(total, 'draw')}, which is too few", hint="sample for longer")
    posterior, settings, positions = _sampled(model, fit)
    with progress_bar() as progress:
        found = integral(posterior.target, settings, positions, fit.seed, progress)
    if not found.mcse <= LARGEST_ERROR:
        message = "the evidence is out of reach: the posterior is too far from any that can be integrated"
        raise Error(message, hint="more draws may help; or compare the models by LOO")
    return found


def _sampled(model: BoundModel, fit: Inference) -> tuple[ModelPosterior, Floats, Floats]:
    """The density that the chains ran on, its settings, and their positions."""
    if isinstance(fit.posterior, ModelPosterior):
        return fit.posterior, fit.run.settings, fit.run.positions[..., : fit.posterior.target.size]
    # A file has the parameters alone, since the sampler's coordinates may change with the version.
    posterior = ModelPosterior(model, is_printed=False)
    target = posterior.target
    with np.errstate(all="ignore"):
        printed = Recomputed(fit.posterior, model).afterwards(fit.run).positions()
        settings, positions = target.settings, from_printed(posterior, target, printed)
        log_densities, gradients = evaluate.gradients(target, settings, positions)
        if not np.isfinite(log_densities + positions.sum(1)).all():  # a value was rounded to its bound
            return _sampled(model, sample(model, seed=fit.seed))
        if target.recentring is not None:
            settings = target.recentring.refit(settings, positions, gradients)
            positions = target.recentring.moved(target.settings, settings, positions)
    return posterior, settings, positions.reshape(fit.chains, fit.draws, target.size)


def _restricted_normalisers(model: BoundModel) -> float:
    """The log of those that `restricted` leaves out. Any other missing constant is refused."""
    checked = model.checked
    _require_constants(checked)
    spans = [s.span for s in model.statements if isinstance(s, tree.Sampling) and is_restricted(s)]
    if not spans:
        return 0.0
    message = "the evidence needs every constant, and `restricted` leaves out one that depends on parameters"
    statements = [_unrestricted(s) if isinstance(s, tree.Sampling) else s for s in model.statements]
    try:
        whole = check_model(model.source, statements, model.dataset)
    except ModelError as error:
        raise ModelError(message, error.span, "compare the models by LOO") from None
    _require_constants(whole)
    total = 0.0
    for version, sign in ((whole, 1), (checked, -1)):
        for site in (site for site in version.sites if site.span in spans):
            if not version.evaluator.is_fixed(normaliser := _normaliser(site)):
                raise ModelError(message, site.span, "remove `restricted`, and sample again")
            total += sign * float(version.evaluator.at(normaliser, Grid()))
    return total


def _unrestricted(statement: tree.Sampling) -> tree.Sampling:
    return replace(statement, constraints=tuple(c for c in statement.constraints if c.kind != "restricted"))


def _normaliser(site: SampleSite) -> sympy.Expr:
    parts = (site.term_rows, site.distribution.log_normaliser), (site.rows, site.structure_normaliser)
    return sympy.Add(*(rows.reduce(site.weight * body) for rows, body in parts))


def _require_constants(model: CheckedModel) -> None:
    for factor in model.factors:
        message = "the evidence needs every constant, and this `factor` has no normaliser"
        raise ModelError(message, factor.span, "write it as a `~` statement with a named distribution")
    joint = {site.span for site in model.likelihoods}
    for site in model.sites:
        name = site.variable.name
        if not site.observed and site.span in joint:
            continue  # these are gaps in data, whose density the observations' statement has
        for part in site.distribution.find(Custom):
            if part.name == "Flat" and not _is_bounded(site):
                message = f"the evidence needs proper priors, and that of `{name}` is improper"
                raise ModelError(message, site.span, "give it a proper prior; or compare the models by LOO")
            hint = "use `Uniform` or `Dirichlet`" if part.name == "Flat" else "use a named distribution"
            raise _refusal(f"`{part.name}` is not normalised", site, hint)
        if site.drops_constant:
            hint = "give every element the same prior, or bound each by the one before it"
            raise _refusal(f"the normaliser of the constraint on `{name}` has no closed form", site, hint)
        if not model.evaluator.is_fixed(site.weight):
            raise _refusal("a weight that is unknown has no normaliser", site, "give the weights as data")


def _is_bounded(site: SampleSite) -> bool:
    return bool(site.structure and site.structure.is_bounded) or not any(e.is_infinite for e in site.support)


def _refusal(reason: str, site: SampleSite, hint: str) -> ModelError:
    return ModelError(f"the evidence needs every constant, and {reason}", site.span, hint)
