"""Whether a model can take over a fit's draws: it may differ by `=` lines that the density does not read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mhdsl.data.dataset import Dataset
from mhdsl.errors import DataError, Error, Source
from mhdsl.ir.graphs import reachable
from mhdsl.results.inference import Inference
from mhdsl.results.posterior import Posterior
from mhdsl.syntax import parser, tree
from mhdsl.workflow.bound import BoundModel

FITTED_MODEL = "the fit's model"  # as messages name it
Words = tuple[str, ...]


def on_fitted_data(model: BoundModel, fit: Inference) -> BoundModel:
    """The model with the data of the fit, which must be a fit of the same density."""
    if model.source.text != fit.posterior.text:
        _require_same_density(model, parser.parse(Source(fit.posterior.text, FITTED_MODEL)))
    elif model.dataset is fit.posterior.inputs().dataset:
        return model
    return type(model)(model.source, model.statements, fitted_data(fit.posterior))


def fitted_data(posterior: Posterior) -> Dataset:
    """Reading a gap would make it a parameter, of which the fit has no draws, so its gaps stay gaps."""
    dataset = posterior.inputs().dataset
    gappy = {name for name, values in dataset.values.items() if np.isnan(values).any()}
    imputed = {
        name for name in gappy for other in posterior.quantities if other.startswith(f"{name}_imputed")
    }
    return replace(dataset, unimputed=frozenset(gappy - imputed))


def require_same_data(model: BoundModel, fitted: BoundModel, hint: str) -> None:
    """A model that has no data passes."""
    if model.dataset is not None and (name := _differing(model.dataset, fitted.require_data())):
        raise DataError(f"this fit is of other data than the model has: `{name}` differs", hint=hint)


def _differing(one: Dataset, other: Dataset) -> str | None:
    for name, values in one.values.items():
        if not np.array_equal(values, other.values[name], equal_nan=True):
            return name
    return next((size for size in one.sizes if one.labels.get(size) != other.labels.get(size)), None)


def _require_same_density(model: BoundModel, fitted: Sequence[tree.Statement]) -> None:
    ours, theirs = _density(model.statements), _density(fitted)
    hint = "only `=` lines that the density does not read may differ; sample this model first"
    for side, other, fault in ((ours, theirs, "the fit's model"), (theirs, ours, model.source.name)):
        for words in side:
            if len(side[words]) > len(other.get(words, ())):
                message = f"this fit is of another model than {model.source.name}: {fault} lacks this"
                raise Error(message, side[words][-1].span, hint)


def _density(statements: Sequence[tree.Statement]) -> dict[Words, list[tree.Statement]]:
    """The statements that the density is made of, by their words."""
    defining: dict[str, list[tree.Statement]] = {}
    for statement in statements:
        defining.setdefault(_defined(statement), []).append(statement)

    def mentioned(name: str) -> list[str]:
        return [word for statement in defining[name] for word in _words(statement) if word in defining]

    found: dict[Words, list[tree.Statement]] = {}
    for name in reachable([""], mentioned) if "" in defining else ():
        for statement in defining[name]:
            found.setdefault(_words(statement), []).append(statement)
    return found


def _defined(statement: tree.Statement) -> str:
    """The name that `=` gives a meaning to. It is empty for any other statement."""
    if isinstance(statement, tree.Function):
        return statement.name.name
    return _words(statement)[0] if isinstance(statement, tree.Define | tree.Equation) else ""


def _words(statement: tree.Statement) -> Words:
    """Its words and signs, without comments and layout."""
    tokens = re.findall(r""""[^"\n]*"|(?<![^\s(\[,=])'[^'\n]*'|#.*|\w+|\S""", statement.span.text)
    return tuple(token for token in tokens if not token.startswith("#"))
