"""Text to a typed tree, within stated limits."""

from __future__ import annotations

import os
from collections.abc import Iterator

from lark import Token, Tree, UnexpectedCharacters, UnexpectedToken

from mhdsl.errors import ModelError, Source, Span
from mhdsl.syntax import mistakes, tree
from mhdsl.syntax.builder import Builder, require_rates
from mhdsl.syntax.grammar import lark_parser

MAX_CHARACTERS = 200_000
MAX_NESTING = 60
NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
TOO_DEEP = f"this is nested more than {MAX_NESTING} levels deep"
NAME_THE_PARTS = "name its parts on lines of their own, as in `part = ...`"


def parse(source: Source) -> tuple[tree.Statement, ...]:
    """The statements of a model, with one `Data` for each item of a `data` line."""
    builder = Builder(source)
    statements = tuple(builder.statement(line) for line in _parse(source, "model").children)
    require_rates(statements)
    return statements


def parse_expression(text: str, name: str) -> tree.Node:
    """One expression, such as an option's value. Messages call it `name`."""
    source = Source(text.strip(), name)
    return Builder(source).expression(_parse(source, "formula").children[0])


def read_source(path: str | os.PathLike[str]) -> Source:
    """The text of a UTF-8 model file, with plain line breaks and no byte-order mark."""
    name = os.fspath(path)
    try:
        with open(name, encoding="utf-8-sig") as file:
            source = Source(file.read(MAX_CHARACTERS + 1), name)
    except OSError as error:
        raise ModelError(f"cannot read the model file {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{name} is not UTF-8 text", hint="save it with the encoding UTF-8") from None
    _check_length(source)
    return source


def _parse(source: Source, start: str) -> Tree[Token]:
    _check_length(source)
    parser = lark_parser().parse_interactive(start=start)
    line: list[Token] = []  # the statement so far, to explain a mistake with
    try:
        for token in _tokens(source):
            parser.feed_token(token)
            if token.type == "_NEWLINE":
                line.clear()
            else:
                line.append(token)
        end = len(source.text)
        parsed: Tree[Token] = parser.feed_token(Token("$END", "", end, end_pos=end))
    except UnexpectedCharacters as error:
        position = error.pos_in_stream or 0
        raise mistakes.explain(source, line, Token("CHARACTER", source.text[position], position)) from None
    except UnexpectedToken as error:
        raise mistakes.explain(source, line, error.token) from None
    _check_nesting(source, parsed)
    return parsed


def _tokens(source: Source) -> Iterator[Token]:
    """The tokens, without the line breaks that fall inside brackets."""
    depth = 0
    for token in lark_parser().lex(source.text):
        depth += NESTING.get(token, 0)
        if depth > MAX_NESTING:
            raise ModelError(TOO_DEEP, mistakes.span_of(source, token), NAME_THE_PARTS)
        if token.type == "NAME":
            mistakes.check_name(source, token)
        if token.type != "_NEWLINE" or depth == 0:
            yield token


def _check_length(source: Source) -> None:
    if len(source.text) > MAX_CHARACTERS:
        raise ModelError(
            f"{source.name} is longer than the limit of {MAX_CHARACTERS:,} characters",
            hint="put long lists of numbers in a data file",
        )


def _check_nesting(source: Source, parsed: Tree[Token]) -> None:
    """Bound the depth without recursion, so that every later stage may recurse."""
    pending = [(parsed, -1)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_NESTING:
            raise ModelError(TOO_DEEP, Span(source, node.meta.start_pos, node.meta.end_pos), NAME_THE_PARTS)
        below = depth if node.data == "parenthesised" else depth + 1
        pending.extend((child, below) for child in node.children if isinstance(child, Tree))
