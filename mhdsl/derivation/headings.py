"""A statement as the user wrote it, on one line and with its distributions' arguments named."""

from __future__ import annotations

import re
from dataclasses import dataclass

from mhdsl.distributions import REGISTRY
from mhdsl.errors import Span

_TOKEN = re.compile(r'"[^"\n]*"|#[^\n]*|\s+|\w+|.')
_NAMED = re.compile(r"\w+\s*=(?!=)")


@dataclass
class _Bracket:
    names: list[str]  # of the arguments still to come
    starting: bool = True


def _argument_names(function: str) -> list[str]:
    if function in REGISTRY:
        return [argument.name for argument in REGISTRY[function].arguments]
    return {"Truncated": ["", "low", "high"], "Mixture": ["weights"]}.get(function, [])


def heading(span: Span) -> str:
    text, written, previous = span.text, "", ""
    open_brackets = [_Bracket([])]
    for found in _TOKEN.finditer(text):
        token, inner = found[0], open_brackets[-1]
        if token.isspace() or token.startswith("#"):
            written += "" if written.endswith((" ", "(", "[")) else " "
            continue
        if inner.starting and inner.names and token != ")" and not _NAMED.match(text, found.start()):
            written += f"{name}=" if (name := inner.names.pop(0)) else ""
        inner.starting = token == ","
        if token in "([":
            open_brackets.append(_Bracket(_argument_names(previous) if token == "(" else []))
        elif token in ")]" and len(open_brackets) > 1:
            open_brackets.pop()
        written = (written.rstrip() if token in ",)]" else written) + (", " if token == "," else token)
        previous = token
    return written.strip()
