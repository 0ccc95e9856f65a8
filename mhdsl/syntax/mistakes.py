"""Why a statement did not parse, in the user's terms."""

from __future__ import annotations

import itertools
import re
import unicodedata

from lark import Token

from mhdsl.errors import ModelError, Source, Span
from mhdsl.syntax.habits import HABITS, TYPED_AS
from mhdsl.syntax.tree import CONSTANTS, KEYWORDS, OPERATOR_WORDS

CLOSER_OF = {"(": ")", "[": "]"}
OPENER_OF = {closer: opener for opener, closer in CLOSER_OF.items()}
SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉"
LINE_ENDS = ("_NEWLINE", "$END")
VALUE_ENDS = ("NAME", "NUMBER", "TEXT", "RPAR", "RSQB", "PI", "INF", "QUOTE")
VALUE_STARTS = ("NAME", "NUMBER", "TEXT", "LPAR", "PI", "INF")
STATEMENT_FORMS = "a statement is `x ~ ...` or `x = ...`, or starts with `data`, `def`, `factor` or `propose`"
PLACE_OF = {
    "if": "write `for i in 1:N if CONDITION` to choose rows, or `where(condition, a, b)` for a value",
    "for": "write `sum(x[k] for k in 1:K)` or `[x[k] for k in 1:K]`; join ranges as `for i in 1:I, j in 1:J`",
    **dict.fromkeys("~=", "a statement has one `~` or `=`, on a line of its own; to compare, write `==`"),
}


def span_of(source: Source, token: Token) -> Span:
    assert token.start_pos is not None
    return Span(source, token.start_pos, token.start_pos + len(token))


def check_name(source: Source, token: Token) -> None:
    """Names have the letters, marks and digits of any script, but no signs such as `−` or `²`."""
    if token.isascii() and token.isidentifier():
        return
    for position, character in enumerate(token, span_of(source, token).start):
        if (character not in SUBSCRIPTS and not f"_{character}".isidentifier()) or character in TYPED_AS:
            raise _stray_character(Span(source, position, position + 1))


def explain(source: Source, before: list[Token], found: Token) -> ModelError:
    """The error for `found`, which cannot follow the tokens `before` it in its statement."""
    span = span_of(source, found)
    start = span_of(source, before[0]).start if before else span.start
    code = _without_comments_and_text(source.text)
    opened = _open_brackets(before)
    if opened and "\n" in code[span_of(source, opened[-1]).start : span.start]:
        # The statement may have run on into the next only because a bracket was left open.
        for bracket in reversed(opened):
            rest = code[span_of(source, bracket).start :]
            if rest.count(bracket) > rest.count(CLOSER_OF[bracket]):
                return _habit(source, code, start, start) or _unclosed(source, bracket)
    if habit := _habit(source, code, start, span.start):
        return habit
    if found.type == "CHARACTER":
        return _stray_character(span)
    if opened and found.type in LINE_ENDS:
        return _unclosed(source, opened[-1])
    if found in OPENER_OF and not opened:
        hint = f"remove it, or add its `{OPENER_OF[found]}`"
        return ModelError(f"this `{found}` closes nothing", span, hint)
    if found in OPENER_OF and opened[-1] != OPENER_OF[found]:
        return ModelError(f"`{opened[-1]}` is closed by `{found}`", span, f"write `{CLOSER_OF[opened[-1]]}`")
    if found.type in LINE_ENDS:
        return _ends_early(source, before, span)
    return _misplaced(span, before, found, inside_brackets=bool(opened))


def _without_comments_and_text(text: str) -> str:
    """The same positions, with nothing left in a comment or label to be taken for code."""

    def blanked(found: re.Match[str]) -> str:
        filler = '"' if found[0].startswith('"') else " "
        return filler * len(found[0])

    return re.sub(r'"[^"\n]*"|#[^\n]*', blanked, text)


def _open_brackets(tokens: list[Token]) -> list[Token]:
    opened = []
    for token in tokens:
        if token in CLOSER_OF:
            opened.append(token)
        elif token in OPENER_OF:
            opened.pop()
    return opened


def _habit(source: Source, code: str, start: int, position: int) -> ModelError | None:
    """A known foreign form between `start` and the end of the line that holds `position`."""
    reach = 500  # some patterns take quadratic time
    end = position + len(code[position : position + reach].partition("\n")[0])
    start = max(start, position - reach)
    for habit in HABITS:
        if found := re.search(habit.pattern, code[start:end]):
            span = Span(source, start + found.start(1), start + found.end(1))
            return ModelError(habit.message, span, habit.hint)
    return None


def _unclosed(source: Source, bracket: Token) -> ModelError:
    hint = f"add its `{CLOSER_OF[bracket]}`"
    return ModelError(f"this `{bracket}` is never closed", span_of(source, bracket), hint)


def _stray_character(span: Span) -> ModelError:
    character = span.text
    if character == '"':
        return ModelError("this quotation is never closed", span, 'add a `"` on the same line')
    shown = f"`{character}`" if character.isprintable() else f"U+{ord(character):04X}"
    if not character.isascii():
        shown += f" ({unicodedata.name(character, 'no name').lower()})"
    hint = f"type `{TYPED_AS[character]}` instead" if character in TYPED_AS else "remove it"
    if character == "\0":
        hint = "save the file with the encoding UTF-8"
    return ModelError(f"the character {shown} is not part of the language", span, hint)


def _ends_early(source: Source, before: list[Token], end: Span) -> ModelError:
    if not before:
        return ModelError("an expression is missing", end, "write one, such as `3/4` or `exp(1)`")
    last = span_of(source, before[-1])
    if before[0] == "data":
        hint = "write `data y[N], x[N]` on one line, or start each line with `data`"
        return ModelError(f"the `data` line stops after `{last.text}`", last, hint)
    if before[-1].type not in VALUE_ENDS:
        hint = "finish it here: a statement goes on to the next line only while a bracket is open"
        return ModelError(f"the line stops after `{last.text}`", last, hint)
    loop = list(itertools.dropwhile(lambda token: token != "for", before))
    if loop and ":" not in loop:
        return ModelError("this `for` has no range", last, "write `for i in 1:N`")
    whole = Span(source, span_of(source, before[0]).start, last.end)
    if before[0].type == "SIGN":
        hint = "to continue a line, put the expression in `( )`"
        return ModelError("this line starts with an operator", whole, hint)
    hint = "write `=` to define a name; `==` compares" if "==" in before else STATEMENT_FORMS
    return ModelError("this is not a complete statement", whole, hint)


def _misplaced(span: Span, before: list[Token], found: Token, inside_brackets: bool) -> ModelError:
    if not before:
        return ModelError(f"`{found}` cannot come first", span, STATEMENT_FORMS)
    last = before[-1]
    after_value = last.type in VALUE_ENDS
    if found.type == "COMPARE" and after_value and any(token.type == "COMPARE" for token in before):
        return ModelError("comparisons cannot be chained", span, "write `a < b and b < c`")
    if not after_value and found in KEYWORDS + OPERATOR_WORDS + CONSTANTS:
        message = f"`{found}` is a reserved word, and cannot be used here"
        return ModelError(message, span, "if it is a name, choose another")
    if after_value and found == ":" and before[0] != "data":
        message = "a range belongs in an index or after `for`"
        return ModelError(message, span, "for a vector, write `[k for k in 1:K]`")
    hint = _likely_meant(before, found, inside_brackets)
    return ModelError(f"`{found}` cannot follow `{last}`", span, hint)


def _likely_meant(before: list[Token], found: Token, inside_brackets: bool) -> str:
    last = before[-1]
    if before[0] == "data":
        return "write `data y[N], county[N] in J, s`; the values come from a file or from `--data n=10`"
    if found == "'" or (found.type == "TEXT" and last.type == "QUOTE"):
        return 'put labels in double quotes: `"low"`'
    if last.type not in VALUE_ENDS:
        return "a name, a number or a bracket belongs here"
    if found in PLACE_OF:
        return PLACE_OF[found]
    if not inside_brackets and "~" in before and ("via" in before or "for" in before):
        return "after the distribution come constraints, then `via`, then `for`"
    if not inside_brackets and "~" not in before and found in ("in", "via"):
        return f"`{found}` belongs after a distribution, as in `x ~ Flat() in (0, 1) via probit`"
    if len(before) == 1 and found.type == "NAME":
        return f"write `{last} ~ {found}(...)` for a distribution, or `data {found}` for an input"
    if found.type in VALUE_STARTS:
        return f"put an operator such as `*`{', or a comma,' if inside_brackets else ''} between them"
    if "in" in before or "for" in before:
        return "a loop is written `for i in 1:N`, and an interval `in (low, high)`"
    return STATEMENT_FORMS
