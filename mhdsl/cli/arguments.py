"""Options that several subcommands share, and the reading of their values."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import click

import mhdsl
from mhdsl.cli.streams import tell
from mhdsl.errors import Error

if TYPE_CHECKING:
    from mhdsl.api import Model
    from mhdsl.sampling.morph import Morph

Command = TypeVar("Command", bound=Callable[..., Any])
Item = TypeVar("Item")
Nested: TypeAlias = "Item | list[Nested[Item]]"

COUNT = click.IntRange(min=1)
MORPH_FIELDS = ("b", "r", "p", "center", "scale")

seed_option = click.option(
    "--seed", type=click.IntRange(min=0), metavar="S", help="Repeat an earlier result."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
full_option = click.option("--full", is_flag=True, help="Print every element of long arrays.")
interval_option = click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    metavar="P",
    help="The probability of the central interval. [default: 0.9]",
)


def model_and_data(command: Command) -> Command:
    data = click.option(
        "--data",
        "-d",
        multiple=True,
        metavar="FILE",
        help="A data file, or one sheet as FILE.xlsx:SHEET. May be repeated.",
    )
    return click.argument("path", metavar="MODEL")(data(command))


def names_option(*declarations: str, help: str) -> Callable[[Command], Command]:
    """Names, separated by commas or given one at a time."""
    return click.option(
        *declarations, multiple=True, metavar="NAMES", help=help, callback=lambda _, __, texts: _items(texts)
    )


def assignments_option(*declarations: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    """`name=value` pairs, as a dictionary of text and nested lists of text."""
    return click.option(
        *declarations,
        multiple=True,
        required=required,
        metavar="NAME=VALUE",
        help=help,
        callback=lambda _, __, texts: _assignments(texts),
    )


def morph_option(default: str, help: str) -> Callable[[Command], Command]:
    return click.option(
        "--morph",
        default=default,
        metavar="auto|none|b=1,r=0,p=3",
        help=f"{help} [default: {default}]",
        callback=lambda _, __, text: _morph(text),
    )


def load_model(path: str, data: Sequence[str]) -> Model:
    return mhdsl.load(path, data=list(data) or None)


def destination(out: str, suffixes: Sequence[str], inputs: Iterable[str]) -> Path:
    """A path that can be written, and is none of the command's inputs."""
    from mhdsl.results.writing import check_destination

    path = Path(out).expanduser()
    for source in map(os.path.expanduser, inputs):
        if path.exists() and os.path.exists(source) and path.samefile(source):
            raise Error(f"cannot write {out}: it is one of this command's inputs", hint="choose another name")
    return check_destination(path, suffixes)


def announced_seed(seed: int | None) -> int:
    if seed is None:
        seed = int.from_bytes(os.urandom(4))
        announce_seed(seed)
    return seed


def announce_seed(seed: int) -> None:
    tell(f"To repeat this result, add --seed {seed}")


def numbers(value: Nested[str], option: str) -> Nested[float]:
    """Text such as `2.5` or `3/4` as a float, and likewise through lists."""
    if isinstance(value, list):
        return [numbers(item, option) for item in value]
    numerator, slash, denominator = value.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"`{value}` is not a number", param_hint=f"'{option}'") from None


def _items(texts: Iterable[str]) -> list[str]:
    """The pieces between those commas that are outside brackets and quotes."""
    items = []
    for text in texts:
        depth = start = 0
        for sign in re.finditer(r""""[^"]*"|'[^']*'|[][(),]""", text):
            if sign[0] in ("(", "["):
                depth += 1
            elif sign[0] in (")", "]"):
                depth -= 1
            elif sign[0] == "," and depth == 0:
                items.append(text[start : sign.start()])
                start = sign.end()
        items.append(text[start:])
    return [item.strip() for item in items if item.strip()]


def _assignments(texts: Iterable[str]) -> dict[str, Nested[str]]:
    values = {}
    for item in _items(texts):
        name, _, value = (part.strip() for part in item.partition("="))
        if not (name and value):
            raise click.BadParameter(f"`{item}` should look like `theta=2` or `mu=[0,1]`")
        if name in values:
            raise click.BadParameter(f"`{name}` is given twice")
        values[name] = nested(value)
    return values


def nested(text: str, depth: int = 0) -> Nested[str]:
    """`[1, [2, 3]]` as lists of text."""
    is_list = text.startswith("[") and text.endswith("]") and depth < 8
    return [nested(item, depth + 1) for item in _items([text[1:-1]])] if is_list else text


def _morph(text: str) -> Morph | str:
    if text in ("auto", "none"):
        return text
    fields = _assignments([text]) if "=" in text else {}
    if not fields or not set(fields) <= set(MORPH_FIELDS):
        raise click.BadParameter(f"give `auto`, `none`, or values for some of {', '.join(MORPH_FIELDS)}")
    if any(isinstance(value, list) for name, value in fields.items() if name in ("b", "r", "p")):
        raise click.BadParameter("only `center` and `scale` may be lists")
    constants: dict[str, Any] = {name: numbers(value, "--morph") for name, value in fields.items()}
    return mhdsl.Morph(**constants)
