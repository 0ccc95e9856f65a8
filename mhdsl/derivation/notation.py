"""The two ways of writing mathematics: Unicode text and LaTeX. Neither knows about expressions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from mhdsl.derivation.breaking import CLAUSE, FACTOR, TERM, unbroken
from mhdsl.derivation.widths import latex_width

_SMALL = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi rho sigma tau phi chi psi omega"
)
GREEK = dict(zip(_SMALL.split(), "αβγδεζηθικλμνξρστφχψω", strict=True))
_SPELT = {letter: name for name, letter in GREEK.items()}
_CAPITALS = ("Delta", "Theta", "Lambda", "Xi", "Sigma", "Psi", "Omega")
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SIGNS = {
    "∞": r"\infty", "π": r"\pi", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx", "∂": r"\partial",
    "ℓ": r"\ell", "×": r"\times", "~": r"\sim", "…": r"\ldots", "Γ": r"\Gamma", "Φ": r"\Phi", "→": r"\to",
    "⌊": r"\lfloor", "⌋": r"\rfloor", "∑": r"\sum", "∏": r"\prod", "·": r"\cdot", "∫": r"\int",
    "′": "'", "ᵀ": r"^{\top}", "⁻¹": "^{-1}", "₀": "_{0}", "₁": "_{1}", "₂": "_{2}", "₃": "_{3}", "₄": "_{4}",
    " | ": r"\mid", "#": r"\#", "{": r"\{", "}": r"\}", "*": "^{*}", ":": "{:}", "  ": r"\quad",
} | {letter: f"\\{name}" for name, letter in GREEK.items()}  # fmt: skip
_OPERATORS = {"log", "exp", "det", "min", "max", "sin", "cos", "tan", "sinh", "cosh", "tanh"}
_WORD = rf"(?!(?:{'|'.join(_OPERATORS)})\b)[A-Za-z][a-z]+"
_PROSE = rf" ?{_WORD}(?:[,;]?[ '-](?:a |{_WORD}|s\b)|{_WORD})* ?"
_TOKEN = re.compile("|".join([*map(re.escape, _SIGNS), *(rf"{name}\b" for name in _OPERATORS), _PROSE]))
_ESCAPED = {sign: f"\\{sign}" for sign in "_%&#${}"} | {
    "\\": r"\backslash", "^": r"\hat{\ }", "~": r"\sim", "<": "<", ">": ">", "|": "|",
} | {sign: command for sign, command in _SIGNS.items() if not sign.isascii()}  # fmt: skip
TABLE_ROWS = 30


def _with_times(line: str, times: str, dot: str) -> str:
    """A line that goes on with a product says so, unless it divides."""
    return line if not times or line.startswith("/") else times + line.removeprefix(dot)


class Text:
    """Plain text, as a terminal shows it."""

    is_typeset = False  # if it is, a fraction needs no brackets, within it or around it
    # Widths: of the labels, of what stands in their place if there are none, of a continuation, of a gutter.
    margin: float = 16
    indent: float = 2
    hang: float = 6
    gap: float = 2

    def width(self, text: str) -> float:
        return len(unbroken(text))

    def beside(self, heading: str, aside: str) -> str:
        return f"{heading}{CLAUSE}{' ' * max(4, 38 - int(self.width(heading)))}{aside}" if aside else heading

    def continued(self, line: str, is_prose: bool, is_factor: bool) -> str:
        line = line.lstrip()
        return line if is_prose else " " * int(self.hang) + _with_times(line, "× " if is_factor else "", "· ")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
        widths = [max(map(len, column)) + int(self.gap) for column in zip(header, *rows, strict=True)]
        return ["".join(map(str.ljust, row, widths)) for row in (header, *rows)]

    def sentence(self, text: str) -> str:
        """Anyone's words, which may be broken at a space."""
        return re.sub("(?<=[^ ])(?= )", TERM, self.words(text))

    def name(self, name: str) -> str:
        def part(found: re.Match[str]) -> str:
            letter = GREEK.get(found[1], found[1])
            return letter + found[2].translate(_LOWERED) if len(letter) == 1 else found[0]

        return re.sub(r"(?<![^_])([a-z]+|[A-Z])(\d*)(?![^_])", part, name)

    def literal(self, name: str) -> str:
        return self.words(name)

    def words(self, text: str) -> str:
        return "".join(c if c.isprintable() else " " for c in text)

    def signs(self, text: str) -> str:
        """The fixed parts of a formula, which are written as they look in text."""
        return text

    def function(self, name: str) -> str:
        return name

    def group(self, inside: str, brackets: str = "()") -> str:
        return brackets[0] + unbroken(inside) + brackets[1]

    def element(self, array: str, indices: Sequence[str]) -> str:
        return f"{array}[{unbroken(', '.join(indices))}]"

    def fraction(self, top: str, bottom: str) -> str:
        return f"{top}{FACTOR} / {bottom}" if " " in top + bottom else f"{top}/{bottom}"

    def power(self, base: str, exponent: str, simple: bool) -> str:
        if re.fullmatch(r"-?\d{1,2}", exponent):
            return base + exponent.translate(_RAISED)
        return f"{base}^{unbroken(exponent) if simple else self.group(exponent)}"

    def root(self, inside: str, simple: bool) -> str:
        return f"√{inside if simple else self.group(inside)}"

    def scientific(self, digits: str, exponent: int) -> str:
        return f"{digits}e{exponent}"

    def product(self, factors: Sequence[str]) -> str:
        if len(factors) > 1 and factors[0].isdigit() and re.fullmatch(r"[^\W\d_e][²³]?", factors[1]):
            factors = [factors[0] + factors[1], *factors[2:]]
        return "".join(
            f"{FACTOR}{' · ' if f[0].isdigit() else ' '}{f}" if k else f for k, f in enumerate(factors)
        )

    def over(self, sign: str, index: str, low: str, high: str, condition: str) -> str:
        limits = f"{sign}_{{{index}={low}:{high}".replace(" ", "")
        return unbroken(limits + (f", {condition}}}" if condition else "}"))

    def cases(self, chosen: str, condition: str, otherwise: str) -> str:
        return self.group(f"{chosen} if {condition}, else {otherwise}")


class Latex(Text):
    """Only what LaTeX with amsmath, MathJax and latex2mathml all understand."""

    is_typeset = True
    margin, indent, hang, gap = 7.0, 1.0, 2.0, 1.2

    def width(self, text: str) -> float:
        return latex_width(text)

    def beside(self, heading: str, aside: str) -> str:
        return f"{heading}{CLAUSE} \\qquad {aside}" if aside else heading

    def continued(self, line: str, is_prose: bool, is_factor: bool) -> str:
        line = re.sub(r"^(\s|\\,|\\q?quad)*", "", line)
        line = re.sub(r"^\\text\{ ", r"\\text{", line)
        times = "\\times " if is_factor else ""
        return line if is_prose else "\\qquad {} " + _with_times(line, times, "\\cdot ")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
        """In parts, since a page cannot break within an array."""
        lines = [" & ".join(row) for row in (header, *rows)]
        parts = (
            " \\\\ ".join(lines[start : start + TABLE_ROWS]) for start in range(0, len(lines), TABLE_ROWS)
        )
        return [f"\\begin{{array}}{{{'l' * len(header)}}} {part} \\end{{array}}" for part in parts]

    def sentence(self, text: str) -> str:
        """What stands in backticks is set as code."""
        words = []
        for place, run in enumerate(re.split("`([^`]+)`", text)):
            for word in filter(None, re.split("(?<=[^ ])(?= )", run)):
                written = self.words(word).replace("\\text{", "\\texttt{") if place % 2 else self.words(word)
                words.append(TERM + written if word.startswith(" ") else written)
        return "".join(words)

    def name(self, name: str) -> str:
        found = re.fullmatch(r"([^\W\d_]+)(?:(\d+)|_(\w+))?", name)
        if found is None:
            return self.literal(name)
        head, tail = _SPELT.get(found[1], found[1]), found[2] or found[3]
        if head in GREEK or head in _CAPITALS:
            head = f"\\{head}"
        elif len(head) > 1 or not head.isascii():
            return self.literal(name)
        if tail is None:
            return head if len(head) == 1 else f"{{{head}}}"
        return f"{{{head}_{{{tail if tail.isdigit() else self.name(tail)}}}}}"

    def literal(self, name: str) -> str:
        if re.fullmatch(r"\w+", name, re.ASCII):
            return "\\mathrm{" + name.replace("_", "\\_") + "}"
        return f"{{{self.words(name)}}}"

    def words(self, text: str) -> str:
        # Back ends disagree about escapes within \text, so special characters are set outside it.
        pieces = re.split(f"({'|'.join(map(re.escape, _ESCAPED))})", super().words(text))
        pieces = [unicodedata.normalize("NFC", piece) for piece in pieces if piece]
        return "".join(f"{{{_ESCAPED[p]}}}" if p in _ESCAPED else f"\\text{{{p}}}" for p in pieces)

    def signs(self, text: str) -> str:
        def translated(found: re.Match[str]) -> str:
            if found[0] in _SIGNS:
                return _SIGNS[found[0]] + " "
            return f"\\{found[0]} " if found[0] in _OPERATORS else self.words(found[0])

        return _TOKEN.sub(translated, text)

    def function(self, name: str) -> str:
        word = re.match(r"[a-zA-Z]{2,}\d?", name)
        if word is None or word[0] in _OPERATORS:
            return self.signs(name).rstrip()
        return f"\\operatorname{{{word[0]}}}{self.signs(name[word.end() :])}"

    def group(self, inside: str, brackets: str = "()") -> str:
        return f"\\left{self.signs(brackets[0])}{unbroken(inside)}\\right{self.signs(brackets[1])}"

    def element(self, array: str, indices: Sequence[str]) -> str:
        if subscripted := re.fullmatch(r"\{(\\?[a-zA-Z]+)_\{(.*)\}\}", array):  # u_τ[i] has one subscript
            array, indices = subscripted[1], [subscripted[2], *indices]
        return f"{array}_{{{unbroken(', '.join(indices))}}}"

    def fraction(self, top: str, bottom: str) -> str:
        return unbroken(f"\\frac{{{top}}}{{{bottom}}}")

    def power(self, base: str, exponent: str, simple: bool) -> str:
        return unbroken(f"{{{base}}}^{{{exponent}}}")

    def root(self, inside: str, simple: bool) -> str:
        return f"\\sqrt{{{unbroken(inside)}}}"

    def scientific(self, digits: str, exponent: int) -> str:
        return ("" if digits == "1" else f"{digits} \\times ") + f"10^{{{exponent}}}"

    def product(self, factors: Sequence[str]) -> str:
        joints = (" \\cdot " if f.lstrip("{")[0].isdigit() else " \\, " for f in factors)
        return "".join(
            FACTOR + joint + f if k else f for k, (joint, f) in enumerate(zip(joints, factors, strict=True))
        )

    def over(self, sign: str, index: str, low: str, high: str, condition: str) -> str:
        below = f"\\substack{{{index} = {low} \\\\ {condition}}}" if condition else f"{index} = {low}"
        return unbroken(f"{self.signs(sign).rstrip()}_{{{below}}}^{{{high}}}")

    def cases(self, chosen: str, condition: str, otherwise: str) -> str:
        return unbroken(
            f"\\begin{{cases}} {chosen} & \\text{{if }} {condition} \\\\ "
            f"{{{otherwise}}} & \\text{{otherwise}} \\end{{cases}}"
        )
