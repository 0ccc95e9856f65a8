"""Each unknown function of a fit on a grid: processes, splines and the states of differential equations."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from mhdsl.model.points import distinct_rows
from mhdsl.model.readings import UnknownFunction, functions_of
from mhdsl.questions.expressions import with_expressions
from mhdsl.results.extras import spread_draws
from mhdsl.results.naming import unused_name
from mhdsl.results.pictures.functions import Curve
from mhdsl.sampling.run import Run
from mhdsl.syntax import tree
from mhdsl.syntax.walk import nodes_in
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Derived

POINTS, MOST_GROUPS = 120, 12
MOST_DRAWS, FEWEST_DRAWS, MOST_POINTS = 600, 100, 300_000  # the last is over all the draws


def curves(model: BoundModel, run: Run, under: Callable[[BoundModel], Derived]) -> list[Curve]:
    """`under` gives the fit under a longer model. One question asks for all the curves."""
    functions = functions_of(model.checked).values()
    counter = unused_name("k", {*model.checked.variables, *model.checked.functions})
    asked = [pair for function in functions for pair in _asked(model, function, counter)]
    if not asked:
        return []
    longer, name = with_expressions(model, f"concat({', '.join(text for _, text in asked)})")
    points = sum(len(function.inputs) for function in functions)
    count = np.clip(MOST_POINTS // points, FEWEST_DRAWS, MOST_DRAWS) // len(run.positions)
    chosen = spread_draws(run.positions.shape[1], max(1, int(count)))
    draws = under(longer).afterwards(run, chosen).values(name)[name].reshape(-1, len(asked), POINTS)
    return [curve._replace(draws=draws[:, n]) for n, (curve, _) in enumerate(asked)]


def _asked(model: BoundModel, function: UnknownFunction, counter: str) -> Iterator[tuple[Curve, str]]:
    """For each group and each input, with any other inputs at their medians."""
    name, rank = function.variable.name, len(function.variable.shape)
    calls = (
        n for n in nodes_in(tuple(model.statements)) if isinstance(n, tree.Call) and n.function.name == name
    )
    written = [argument.span.text for call in calls for argument in call.arguments]
    labels = [model.require_data().labels.get(str(length)) for length in function.variable.shape]
    groups, places = distinct_rows(function.inputs[:, :rank])
    for place, group in enumerate(groups[:MOST_GROUPS].astype(int).tolist()):
        inputs = function.inputs[places == place, rank:]
        index = f"[{', '.join(map(str, group))}]" if rank else ""
        shown = (str(own[j - 1] if own else j) for own, j in zip(labels, group, strict=True))
        title = f"{name}[{', '.join(shown)}]" if rank else name
        medians = np.quantile(inputs, 0.5, axis=0, method="lower").tolist()
        for d in range(inputs.shape[1]):
            fitted = np.unique(inputs[:, d])
            if len(fitted) < 2:
                continue
            low, step = float(fitted[0]), float(fitted[-1] - fitted[0]) / (POINTS - 1)
            arguments = [
                *map(repr, medians[:d]),
                f"{low!r} + {step!r} * {counter}",
                *map(repr, medians[d + 1 :]),
            ]
            held = [written[e] if e == d else f"{median:.4g}" for e, median in enumerate(medians)]
            curve = Curve(
                name,
                f"{title}({', '.join(held)})",
                written[d],
                low + step * np.arange(POINTS),
                np.empty(0),
                fitted,
            )
            yield curve, f"[{name}{index}({', '.join(arguments)}) for {counter} in 0:{POINTS - 1}]"
