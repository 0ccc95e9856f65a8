"""What `check` says of a model that has no mistakes."""

from __future__ import annotations

from mhdsl.analysis.outline import notes_on
from mhdsl.errors import counted
from mhdsl.pipeline import Pipeline
from mhdsl.results.table import wrapped

HEADINGS = {"data": "data", "parameter": "parameters", "expression": "expressions"}


def overview(pipeline: Pipeline) -> str:
    model = pipeline.checked
    if model.dataset is None:
        lines = [f"{model.source.name} has no mistakes that can be found without its data."]
    else:
        pipeline.differentiated  # noqa: B018  (the compiler has limits of its own)
        size = counted(pipeline.outline.coordinates.size, "coordinate")
        lines = [f"{model.source.name} is ready to sample, in {size}."]
    for role, heading in HEADINGS.items():
        names = []
        for variable in (variable for variable in model.variables.values() if variable.role == role):
            shape = model.evaluator.shape(variable.symbol) if model.dataset else variable.shape
            names.append(variable.name + (f"[{','.join(map(str, shape))}]" if shape else ""))
        if names:
            lines.append(wrapped(", ".join(names), f"  {heading:13}"))
    return "\n".join([*lines, *(wrapped(note, "note: ") for note in notes_on(pipeline.joint))])
