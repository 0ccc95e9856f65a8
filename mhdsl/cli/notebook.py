"""The `%%mhdsl` cell, which `%load_ext mhdsl` provides."""

from __future__ import annotations

import argparse
import keyword
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import mhdsl
from mhdsl.errors import DataError, Error, Source, did_you_mean
from mhdsl.syntax import parser, tree

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

USAGE = "%%mhdsl [NAME] [--data VARIABLE_OR_FILE]... [--quiet]"


class CellError(Exception):
    """A mistake in a cell. IPython shows it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return str(self).splitlines()


class _LineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(message, hint=f"write `{USAGE}`")


def load_ipython_extension(shell: InteractiveShell) -> None:
    def cell_magic(line: str, cell: str) -> object:
        """%%mhdsl [NAME] [--data VARIABLE_OR_FILE]... [--quiet]

        Define the model NAME (by default `model`) and show its graph and derivation. Without --data,
        each name on a `data` line is taken from the variable of that name.
        """
        try:
            return _run_cell(line, cell, shell.user_ns)
        except Error as error:
            raise CellError(error) from None

    shell.magics_manager.register_function(cell_magic, "cell", "mhdsl")


def _run_cell(line: str, cell: str, variables: dict[str, Any]) -> object:
    call = _read_line(line)
    sources = [_source(word, variables) for word in call.data] or _declared_variables(cell, variables)
    model = variables[call.name] = mhdsl.parse(cell, data=sources or None)
    if call.quiet:
        return None
    if any(vertex.parents for vertex in model.graph().vertices):
        from IPython.display import display

        display(model.graph())
    return model.derive()


def _read_line(line: str) -> argparse.Namespace:
    reader = _LineParser(add_help=False)
    reader.add_argument("name", nargs="?", default="model")
    reader.add_argument("--data", "-d", action="append", default=[])
    reader.add_argument("--quiet", "-q", action="store_true")
    try:
        call = reader.parse_args([word.strip("'\"") for word in shlex.split(line, posix=False)])
    except ValueError as error:
        reader.error(str(error).lower())
    if not call.name.isidentifier() or keyword.iskeyword(call.name):
        reader.error(f"`{call.name}` cannot be the name of a variable")
    return call


def _source(word: str, variables: Mapping[str, Any]) -> Any:
    if word.isidentifier() and word not in variables:
        raise DataError(f"the notebook has no variable `{word}`", hint=did_you_mean(word, variables))
    return variables.get(word, word)


def _declared_variables(text: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Only declared names are read, so that a stray `mu` or `N` in the notebook changes nothing."""
    declared = [item for item in parser.parse(Source(text)) if isinstance(item, tree.Data)]
    names = [name.name for item in declared for name in (item.name, item.by) if name is not None]
    return {name: variables[name] for name in names if name in variables}
