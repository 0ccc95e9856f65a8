"""An expression that is asked of a fit: the model with one more `=` line."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from mhdsl.errors import Error, ModelError, Source, Span
from mhdsl.ir.graphs import reachable
from mhdsl.syntax import parser, tree
from mhdsl.syntax.walk import name_of, nodes_in
from mhdsl.workflow import plugins
from mhdsl.workflow.bound import BoundModel

EXPRESSION = "<expression>"  # as messages name it
NAMED = re.compile(r"\s*\w+\s*(\[[^=]*\])?\s*=(?!=)")  # `gap = ...` or `gap[j] = ...`


def needed_for(text: str, named: Mapping[str, str]) -> dict[str, str]:
    """By name, the `named` texts that it reads, directly or not; and last, itself."""
    own = name_of(_definition(text).left)
    texts = {**named, own: text}

    def reads(name: str) -> list[str]:
        nodes = nodes_in(_definition(texts[name]))
        return [node.name for node in nodes if isinstance(node, tree.Name) and node.name in texts]

    return {name: texts[name] for name in reachable([own], reads) if name != own} | {own: text}


def with_expressions(model: BoundModel, *texts: str) -> tuple[BoundModel, str]:
    """The longer model, and its name for the last expression: the text itself, unless that gives one."""
    if texts[-1] in model.checked.variables and texts[-1] not in model.checked.functions:
        return model, texts[-1]
    definitions = list(map(_definition, texts))
    name = name_of(left := definitions[-1].left)
    if name in model.checked.variables or name in model.checked.functions:
        raise ModelError(f"the model has a `{name}` already", left.span, "choose another name")
    # Reading a gap in the data would make it a parameter, of which the fit has no draws.
    dataset, variables = model.require_data(), model.checked.variables
    dataset = replace(
        dataset, unimputed=frozenset(n for n in dataset.values if variables[n].role != "parameter")
    )
    plugins.load_for("\n".join(texts))
    # No valid model has this text, so none shares its entry in the cache.
    source = Source("\n? ".join([model.source.text, *texts]), model.source.name)
    return BoundModel(source, [*model.statements, *definitions], dataset), name


@lru_cache(256)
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
