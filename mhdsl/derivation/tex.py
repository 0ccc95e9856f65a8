"""Rows of LaTeX, as an alignment to paste into a paper or as a whole document."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator

from mhdsl.derivation.notation import Latex
from mhdsl.derivation.setting import Row, SetSection

# It needs only the packages that every installation of LaTeX has.
PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[hmargin=2cm, vmargin=2.2cm]{geometry}
\usepackage{amsmath, graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6ex plus 0.2ex}
\raggedbottom
% A formula that is wider than the room left for it is shrunk to fit.
\newsavebox{\formula}
\newcommand{\row}[3]{\sbox{\formula}{$\displaystyle #3$}\makebox[#1][l]{\quad\small #2}%
  \ifdim\wd\formula>\dimexpr\linewidth-#1\relax\resizebox{\dimexpr\linewidth-#1-1pt}{!}{\usebox{\formula}}%
  \else\usebox{\formula}\fi\par}
\newcommand{\heading}[1]{{\boldmath\bfseries\row{0pt}{}{#1}}\nopagebreak}
\newcommand{\divider}{\par\pagebreak[2]\medskip\nointerlineskip\rule{\linewidth}{0.2pt}\par\nopagebreak}
"""
# What LaTeX's default fonts can set beyond ASCII: these letters, and these accents on any letter.
_LETTERS = "ßæÆœŒøØłŁı¡¿–—‘’“”"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_LAST_ACCENTED = 0x17F
MOST_ROWS = 8  # of one alignment


def labelled(part: SetSection) -> Iterator[Row]:
    """Without a label that only repeats the heading."""
    for label, content in part.rows:
        yield Row("" if label == part.section.title.lower() else label.strip(), content)


def _margin(part: SetSection) -> str:
    return f"{Latex.margin if any(label for label, _ in labelled(part)) else Latex.indent:g}em"


def aligned(part: SetSection) -> list[str]:
    rows, margin = list(part.heading), rf"\hspace{{{_margin(part)}}}"
    for label, content in labelled(part):
        rows.append((rf"\rlap{{\quad\text{{{label}}}}}" if label else "") + f"{margin} {content}")
    return [f"& {row}" for row in rows]


def alignments(parts: Iterable[SetSection], width: float) -> Iterator[str]:
    """Short, since a page breaks only between them; and of one width, so that their left edges agree."""
    for rows in map(aligned, parts):
        for start in range(0, len(rows), MOST_ROWS):
            body = " \\\\\n".join(rows[start : start + MOST_ROWS])
            yield f"\\begin{{align*}}\n& \\hspace{{{width}em}} \\\\[-3ex]\n{body}\n\\end{{align*}}"


def document(title: str, parts: Iterable[SetSection]) -> str:
    lines = [rf"{{\Large\heading{{{Latex().words(title)}}}}}"]
    for part in parts:
        margin = _margin(part)
        lines += ["", r"\divider", *(rf"\heading{{{row}}}" for row in part.heading)]
        lines += (rf"\row{{{margin}}}{{{label}}}{{{content}}}" for label, content in labelled(part))
    body = "\n".join(lines)
    return f"{PREAMBLE}{_declarations(body)}\\begin{{document}}\n{body}\n\\end{{document}}"


def _declarations(body: str) -> str:
    """pdflatex stops at a character that it has no glyph for, so its code point is shown in its place."""
    codes = sorted(f"{ord(character):04X}" for character in set(body) if _needs_declaring(character))
    lines = [f"  \\DeclareUnicodeCharacter{{{code}}}{{[U+{code}]}}\n" for code in codes]
    return f"\\ifdefined\\DeclareUnicodeCharacter\n{''.join(lines)}\\fi\n" if lines else ""


def _needs_declaring(character: str) -> bool:
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and ord(character) <= _LAST_ACCENTED:
        return not set(accents) <= set(_ACCENTS)
    return character not in _LETTERS
