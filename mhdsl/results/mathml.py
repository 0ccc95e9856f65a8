"""A derivation as MathML, which browsers typeset with no script and no download."""

from __future__ import annotations

import html
from xml.etree import ElementTree

from latex2mathml.converter import convert_to_element

from mhdsl.results.posterior import Page

# Labels from data reach the LaTeX, so nothing that links or styles is let through.
UNSAFE_ATTRIBUTES = ("href", "style", "class")


def typeset(page: Page) -> str:
    return "".join(
        f"<h3>{html.escape(heading)}</h3>"
        + "".join(f'<div class="formula">{_formula(line)}</div>' for line in lines)
        for heading, lines in page.latex_blocks()
    )


def _formula(latex: str) -> str:
    try:
        root = convert_to_element(latex, display="block")
    except Exception:  # latex2mathml's errors have no common base
        return f"<pre>{html.escape(latex)}</pre>"
    for element in root.iter():
        # The converter writes character references as text, and its own serialiser would unescape markup.
        element.text = element.text and html.unescape(element.text)
        for name in UNSAFE_ATTRIBUTES:
            element.attrib.pop(name, None)
    return ElementTree.tostring(root, encoding="unicode", short_empty_elements=False)
