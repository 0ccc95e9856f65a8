"""The two ways of writing mathematics: Unicode text and LaTeX. Neither knows about expressions."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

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
    " | ": r"\mid", "  ": r"\quad",
} | {letter: f"\\{name}" for name, letter in GREEK.items()}  # fmt: skip
_OPERATORS = {"log", "exp", "det", "min", "max", "sin", "cos", "tan", "sinh", "cosh", "tanh"}
_WORD = rf"(?!(?:{'|'.join(_OPERATORS)})\b)[A-Za-z][a-z]+"
_PROSE = rf" ?{_WORD}(?:[,;]?[ '-](?:a |{_WORD}|s\b)|{_WORD})* ?"
_TOKEN = re.compile("|".join([*map(re.escape, _SIGNS), *(rf"{name}\b" for name in _OPERATORS), _PROSE]))
_ESCAPED = {sign: f"\\{sign}" for sign in "_%&#${}"} | {
    "\\": r"\backslash", "^": r"\wedge", "~": r"\sim", "<": "<", ">": ">", "|": "|",
}  # fmt: skip


class Text:
    """Plain text, as a terminal shows it."""

    fractions_group = False  # whether a fraction needs no brackets, within it or around it

    def name(self, name: str) -> str:
        def part(found: re.Match[str]) -> str:
            letter = GREEK.get(found[1], found[1])
            return letter + found[2].translate(_LOWERED) if len(letter) == 1 else found[0]

        return re.sub(r"(?<![^_])([a-z]+)(\d*)(?![^_])", part, name)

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
        return brackets[0] + inside + brackets[1]

    def element(self, array: str, indices: Sequence[str]) -> str:
        return f"{array}[{', '.join(indices)}]"

    def fraction(self, top: str, bottom: str) -> str:
        return f"{top} / {bottom}" if " " in top + bottom else f"{top}/{bottom}"

    def power(self, base: str, exponent: str, simple: bool) -> str:
        if re.fullmatch(r"-?\d{1,2}", exponent):
            return base + exponent.translate(_RAISED)
        return f"{base}^{exponent if simple else self.group(exponent)}"

    def root(self, inside: str, simple: bool) -> str:
        return f"√{inside if simple else self.group(inside)}"

    def scientific(self, digits: str, exponent: int) -> str:
        return f"{digits}e{exponent}"

    def product(self, factors: Sequence[str]) -> str:
        if len(factors) > 1 and factors[0].isdigit() and re.fullmatch(r"[^\W\d_e][²³]?", factors[1]):
            factors = [factors[0] + factors[1], *factors[2:]]
        return "".join(f"{' · ' if f[0].isdigit() else ' '}{f}" if k else f for k, f in enumerate(factors))

    def over(self, sign: str, index: str, low: str, high: str, condition: str) -> str:
        return f"{sign}_{{{index}={low}:{high}".replace(" ", "") + (f", {condition}}}" if condition else "}")

    def cases(self, chosen: str, condition: str, otherwise: str) -> str:
        return f"({chosen} if {condition}, else {otherwise})"


class Latex(Text):
    """Only what LaTeX with amsmath, MathJax and latex2mathml all understand."""

    fractions_group = True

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
        pieces = re.split(f"([{re.escape(''.join(_ESCAPED))}])", super().words(text))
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
        return f"\\left{self.signs(brackets[0])}{inside}\\right{self.signs(brackets[1])}"

    def element(self, array: str, indices: Sequence[str]) -> str:
        return f"{array}_{{{', '.join(indices)}}}"

    def fraction(self, top: str, bottom: str) -> str:
        return f"\\frac{{{top}}}{{{bottom}}}"

    def power(self, base: str, exponent: str, simple: bool) -> str:
        return f"{{{base}}}^{{{exponent}}}"

    def root(self, inside: str, simple: bool) -> str:
        return f"\\sqrt{{{inside}}}"

    def scientific(self, digits: str, exponent: int) -> str:
        return ("" if digits == "1" else f"{digits} \\times ") + f"10^{{{exponent}}}"

    def product(self, factors: Sequence[str]) -> str:
        joints = (" \\cdot " if f.lstrip("{")[0].isdigit() else " \\, " for f in factors)
        return "".join(
            joint + f if k else f for k, (joint, f) in enumerate(zip(joints, factors, strict=True))
        )

    def over(self, sign: str, index: str, low: str, high: str, condition: str) -> str:
        below = f"{index} = {low}" + (f",\\; {condition}" if condition else "")
        return f"{self.signs(sign).rstrip()}_{{{below}}}^{{{high}}}"

    def cases(self, chosen: str, condition: str, otherwise: str) -> str:
        return (
            f"\\begin{{cases}} {chosen} & \\text{{if }} {condition} \\\\ "
            f"{{{otherwise}}} & \\text{{otherwise}} \\end{{cases}}"
        )
