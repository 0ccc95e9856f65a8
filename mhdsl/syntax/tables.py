"""The lark parser for the grammar.

Building its LALR tables takes 0.1 s, which is much of `derive`'s whole run, so they are kept ready in
`tables.json`. After editing the grammar, run `python -m mhdsl.syntax.tables`. Tables made from
another grammar or by another lark are ignored, which costs only that time.
"""

from __future__ import annotations

import functools
import json
import zlib
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

TABLES = Path(__file__).with_name("tables.json")


@functools.cache
def lark_parser() -> lark.Lark:
    grammar = read_grammar()
    return load_tables(grammar) or build_tables(grammar)


def read_grammar() -> str:
    # The wheel has the grammar beside this file; a checkout has it at the top.
    path = TABLES.with_name("mhdsl.lark")
    if not path.exists():
        path = TABLES.parents[2] / "grammar" / "mhdsl.lark"
    return path.read_text(encoding="utf-8")


def build_tables(grammar: str) -> lark.Lark:
    return lark.Lark(
        grammar, parser="lalr", lexer="basic", start=["model", "formula"], propagate_positions=True
    )


def checksum(grammar: str) -> int:
    return zlib.crc32(grammar.encode())


def load_tables(grammar: str) -> lark.Lark | None:
    try:
        saved = json.loads(TABLES.read_bytes(), object_hook=_with_integer_keys)
    except (OSError, ValueError):
        return None
    is_current = saved["grammar"] == checksum(grammar) and saved["lark"] == lark.__version__
    return lark.Lark.load(saved) if is_current else None


def save_tables(grammar: str) -> None:
    data, memo = build_tables(grammar).memo_serialize([TerminalDef, Rule])  # what `Lark.save` pickles
    saved = {"grammar": checksum(grammar), "lark": lark.__version__, "data": data, "memo": memo}
    TABLES.write_text(json.dumps(saved, separators=(",", ":")) + "\n", encoding="utf-8")


def _with_integer_keys(mapping: dict[str, Any]) -> dict[Any, Any]:
    """JSON turns the numbers of states and tokens into text."""
    return {int(key) if key.isdigit() else key: value for key, value in mapping.items()}


if __name__ == "__main__":
    save_tables(read_grammar())
