"""A derivation as MathML, which browsers typeset with no script and no download."""

from __future__ import annotations

import html
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from mhdsl.results.posterior import Page

# Labels from data reach the LaTeX, so nothing that links or styles is let through.
UNSAFE_ATTRIBUTES = ("href", "style", "class")
LABELLED = re.compile(r"(\\text\{[^{}]*\}) \\qquad (.*)", re.DOTALL)
OPENING = frozenset("([{⟨⌊⌈")
OPERAND_ENDS = frozenset(")]}⟩⌋⌉|‖∞∂∇⊤′'!…⋯")


def typeset(page: Page) -> str:
    return "".join(
        f"<h3>{html.escape(heading)}</h3><table class='worked'>{''.join(map(_line, lines))}</table>"
        for heading, lines in page.latex_blocks()
    )


def _line(latex: str) -> str:
    label, formula = found.groups() if (found := LABELLED.fullmatch(latex)) else ("", latex)
    return f"<tr><td>{label and _formula(label)}</td><td>{_formula(formula)}</td></tr>"


def _formula(latex: str) -> str:
    try:
        root = convert_to_element(latex, display="block")
    except Exception:  # latex2mathml's errors have no common base
        return f"<pre>{html.escape(latex)}</pre>"
    root.attrib.update(display="inline", displaystyle="true")  # as a display, but not centred
    for element in root.iter():
        # The converter writes character references as text, and its own serialiser would unescape markup.
        element.text = element.text and html.unescape(element.text)
        for name in UNSAFE_ATTRIBUTES:
            element.attrib.pop(name, None)
    for row in root.iter("mrow"):
        _space(list(row))
    return ElementTree.tostring(root, encoding="unicode", short_empty_elements=False)


def _space(row: list[Element]) -> None:
    """Space a row as TeX does. A browser would pad `∞`, `|` and a unary minus as if they joined two terms."""
    after_operand = False
    for atom, following in zip(row, [*row[1:], None], strict=False):
        text = atom.text or ""
        if atom.tag == "mi" and text == "~":
            atom.tag, atom.text = "mo", "∼"
        is_word = len(text) > 1 and text.isalpha() and "mathvariant" not in atom.attrib
        if is_word and atom.tag in ("mi", "mo"):  # a function's name
            gap = following is not None and next(following.itertext(), "(") not in OPENING
            atom.tag = "mo"
            atom.attrib.update(lspace="0.17em" if after_operand else "0", rspace="0.17em" if gap else "0")
        elif atom.tag == "mo" and (
            text in OPERAND_ENDS | OPENING | {"/"} or (text in ("−", "+") and not after_operand)
        ):
            atom.attrib.update(lspace="0", rspace="0")
        if atom.tag != "mspace":
            after_operand = atom.tag != "mo" or text in OPERAND_ENDS
