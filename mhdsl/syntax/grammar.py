"""The lark parser for the grammar. Building its tables takes 0.1 s, so lark caches them."""

from __future__ import annotations

import functools
from pathlib import Path

import lark
import platformdirs


@functools.cache
def lark_parser() -> lark.Lark:
    # The wheel has the grammar beside this file; a checkout has it at the top.
    path = Path(__file__).with_name("mhdsl.lark")
    if not path.exists():
        path = Path(__file__).parents[2] / "grammar" / "mhdsl.lark"
    return lark.Lark(
        path.read_text(encoding="utf-8"),
        parser="lalr",
        lexer="basic",
        start=["model", "formula"],
        propagate_positions=True,
        cache=_cache_file() or False,
    )


def _cache_file() -> str | None:
    """lark would choose the shared temporary folder, where anyone could plant a pickle for it to load."""
    try:
        folder = platformdirs.user_cache_path("mhdsl") / "shared"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the home is read-only, or unknown
        return None
    return str(folder / f"lark-{lark.__version__}.tables")
