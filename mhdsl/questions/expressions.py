"""An expression that is asked of a fit: the model with one more `=` line."""

from __future__ import annotations

import re
from dataclasses import replace

from mhdsl.errors import Error, ModelError, Source, Span
from mhdsl.syntax import parser, tree
from mhdsl.syntax.walk import name_of
from mhdsl.workflow import plugins
from mhdsl.workflow.bound import BoundModel

EXPRESSION = "<expression>"  # as messages name it
NAMED = re.compile(r"\s*\w+\s*(\[[^=]*\])?\s*=(?!=)")  # `gap = ...` or `gap[j] = ...`


def with_expression(model: BoundModel, text: str) -> tuple[BoundModel, str]:
    """The longer model, and its name for the expression: the text itself, unless that gives one."""
    if text in model.checked.variables and text not in model.checked.functions:
        return model, text
    definition = _definition(text)
    name = name_of(definition.left)
    if name in model.checked.variables or name in model.checked.functions:
        raise ModelError(f"the model has a `{name}` already", definition.left.span, "choose another name")
    # Reading a gap in the data would make it a parameter, of which the fit has no draws.
    dataset, variables = model.require_data(), model.checked.variables
    dataset = replace(
        dataset, unimputed=frozenset(n for n in dataset.values if variables[n].role != "parameter")
    )
    plugins.load_for(text)
    # No valid model has this text, so none shares its entry in the cache.
    source = Source(f"{model.source.text}\n? {text}", model.source.name)
    return BoundModel(source, [*model.statements, definition], dataset), name


def _definition(text: str) -> tree.Define:
    if not text.strip():
        raise Error("the expression is empty")
    if not NAMED.match(text):
        node = parser.parse_expression(text, EXPRESSION)
        name = f"({text})" if text.isidentifier() else text  # which must not define itself
        return tree.Define(node.span, tree.Name(node.span, name), node)
    source = Source(text, EXPRESSION)
    definition, *others = parser.parse(source)
    if others or not isinstance(definition, tree.Define):
        hint = "put the lines in the model, and give that to `with_model` or `--model`"
        raise ModelError("ask for one expression at a time", Span(source, 0, len(text)), hint)
    return definition
