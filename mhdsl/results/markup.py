"""Sentences and tables as HTML, for notebooks and reports."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence


def paragraphs(sentences: Iterable[str]) -> str:
    """Escaped, with `names` as code."""
    return "".join(f"<p>{_inline(sentence)}</p>" for sentence in sentences)


def _inline(sentence: str) -> str:
    pieces = html.escape(sentence).split("`")
    return "".join(f"<code>{piece}</code>" if i % 2 else piece for i, piece in enumerate(pieces))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f"<th>{html.escape(title)}</th>" for title in header)
    body = "".join(_row(row, len(header)) for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _row(row: Sequence[str], width: int) -> str:
    name, *cells = map(html.escape, row)
    span = "" if cells else f' colspan="{width}"'
    numbers = "".join(f"<td>{cell}</td>" for cell in cells)
    return f'<tr><th style="text-align:left"{span}>{name}</th>{numbers}</tr>'
