"""One self-contained HTML page about a fit."""

from __future__ import annotations

import html
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib import resources
from os import PathLike

import numpy as np
import pygments
from pygments.formatters import HtmlFormatter

from mhdsl.errors import Error, counted
from mhdsl.results import extras
from mhdsl.results.inference import Inference
from mhdsl.results.markup import paragraphs
from mhdsl.results.mathml import typeset
from mhdsl.results.pictures import chains
from mhdsl.results.pictures.checks import predictive_panels, survival_panel
from mhdsl.results.pictures.functions import Curve, band
from mhdsl.results.pictures.graph import vertices
from mhdsl.results.pictures.panel import Panel
from mhdsl.results.pictures.plates import LEGEND, Graph
from mhdsl.results.pictures.svg import svg
from mhdsl.results.posterior import Quantity
from mhdsl.results.summary import LONGEST_TABLE
from mhdsl.results.writing import check_destination, write_text
from mhdsl.sampling.target import Floats
from mhdsl.syntax import tree
from mhdsl.syntax.lexer import MhdslLexer

SUFFIXES = (".html", ".htm")
MOST_ELEMENTS = 120  # with panels of their own, shared among the quantities
MOST_UNFOLDED = 3  # elements of one array
MOST_PAIRED = 6
MOST_TABLE_ROWS = 5000
MOST_REPLICATES, MOST_REPLICATED_VALUES = 1000, 2_000_000
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def write_report(
    fit: Inference,
    statements: Sequence[tree.Statement],
    path: str | PathLike[str],
    names: Sequence[str],
    interval: float,
    curves: Callable[[], Sequence[Curve]],
) -> None:
    path = check_destination(path, SUFFIXES)
    with np.errstate(all="ignore"):
        write_text(path, _page(fit, statements, names or fit.summarised, interval, curves))


def _page(
    fit: Inference,
    statements: Sequence[tree.Statement],
    names: Sequence[str],
    interval: float,
    curves: Callable[[], Sequence[Curve]],
) -> str:
    formatter = HtmlFormatter(cssclass="model", style="friendly")
    sections = {"Verdict": _verdict(fit), "Summary": _summary(fit, names, interval)}
    if fit.draws:
        sections |= {
            "Functions": _functions(curves, interval),
            "Predictive checks": _checks(fit),
            "Draws": _draws(fit, names, interval),
            "Pairs": _pairs(fit, names),
        }
    sections |= {
        "Model": pygments.highlight(fit.posterior.text, MhdslLexer(), formatter) + _graph(fit, statements),
        "Derivation": typeset(fit.derivation),
    }
    anchors = {title: title.lower().replace(" ", "-") for title, body in sections.items() if body}
    links = "".join(f'<a href="#{anchor}">{title}</a>' for title, anchor in anchors.items())
    body = "".join(
        f'<section id="{anchor}"><h2>{title}</h2>{sections[title]}</section>\n'
        for title, anchor in anchors.items()
    )
    style = formatter.get_style_defs(".model")
    style += resources.files(__package__).joinpath("report.css").read_text()
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>mhdsl report</title><style>{style}</style></head>\n"
        f"<body><nav><strong>mhdsl report</strong>{links}</nav><main>\n{body}</main></body></html>\n"
    )


def _verdict(fit: Inference) -> str:
    box = f'<div class="verdict {"ok" if fit.ok else "failed"}">'
    facts = paragraphs([fit.description, *fit.notes])
    return f"{box}<strong>{fit.conclusion}</strong>{paragraphs(fit.problems)}</div>{facts}"


def _graph(fit: Inference, statements: Sequence[tree.Statement]) -> str:
    if not statements:
        return ""
    picture = Graph(vertices(statements, fit.sizes))._repr_svg_()
    return picture + paragraphs([LEGEND]) if picture else ""


def _summary(fit: Inference, names: Sequence[str], interval: float) -> str:
    summary = fit.summary(*names, interval=interval)
    if not LONGEST_TABLE < len(summary) <= MOST_TABLE_ROWS:
        return summary.table().html()
    whole = fit.summary(*names, full=True, interval=interval).table().html()
    return replace(summary.table(), notes=summary.notes).html() + _folded(f"All {len(summary):,} rows", whole)


def _functions(find: Callable[[], Sequence[Curve]], interval: float) -> str:
    try:
        curves = find()
    except Error as error:
        return paragraphs([f"They cannot be drawn: {error.message}."])
    parts = []
    for name, group in itertools.groupby(curves, lambda curve: curve.function):
        panels = [band(curve, interval) for curve in group]
        picture = svg(panels[0], 1150, 320) if len(panels) == 1 else _row(panels, height=190)
        parts.append(f"<h3>{html.escape(name)}</h3>{picture}")
    legend = (
        f"The median, a band that holds {100 * interval:g}% of the draws at each input, and a few draws. "
        "Ticks mark where the model reads the function. Of many groups, only the first are drawn."
    )
    return paragraphs([legend]) + "".join(parts) if parts else ""


def _draws(fit: Inference, names: Sequence[str], interval: float) -> str:
    sizes = {name: fit.quantity(name).size for name in names}
    quota = MOST_ELEMENTS  # for each quantity
    while quota > 1 and sum(min(size, quota) for size in sizes.values()) > MOST_ELEMENTS:
        quota -= 1
    by_chain = zip(fit.acceptance_rates, fit.acceptance_errors, strict=True)
    rates = ", ".join(f"{rate:.3f} ± {error:.3f}" for rate, error in by_chain if np.isfinite(rate + error))
    legend = ["Each chain has its own colour. Chains that agree overlap, and their ranks are flat."]
    legend += [f"Acceptance rates by chain, with standard errors: {rates}."] if rates else []
    parts = [paragraphs(legend)]
    for name, size in sizes.items():
        shown = chains.elements(fit, name, quota)
        rows = "".join(_row(chains.element_panels(element)) for element in shown)
        if size > MOST_UNFOLDED:
            title = f"The {len(shown)} of {size:,} elements with the fewest effective draws"
            rows = _folded(title if len(shown) < size else f"All {counted(size, 'element')}", rows)
        overview = svg(chains.intervals(fit, name, interval), width=1150, height=190) if size > 1 else ""
        parts.append(f"<h3>{html.escape(fit.quantity(name).name)}</h3>{overview}{rows}")
    return "".join(parts)


def _pairs(fit: Inference, names: Sequence[str]) -> str:
    """Quantities that the verdict names come first, then scalars: funnels show between those and the rest."""
    verdict = " ".join(fit.problems)

    def priority(name: str) -> tuple[bool, bool]:
        return not (f"`{name}`" in verdict or f"`{name}[" in verdict), fit.quantity(name).size > 1

    leading = sorted(names, key=priority)[:MOST_PAIRED]
    candidates = [chains.elements(fit, name, MOST_PAIRED) for name in leading]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*candidates))
    chosen = [element for element in in_turn if element is not None][:MOST_PAIRED]
    if len(chosen) < 2:
        return ""
    diverging = np.ravel(fit.run.statistics.get("diverging", np.zeros(fit.chains * fit.draws))).astype(bool)
    rows = (
        _row((chains.pair(across, up, diverging) for across in chosen[:place]), height=200)
        for place, up in enumerate(chosen[1:], 1)
    )
    legend = "Divergent transitions are red." if diverging.any() else "No transition diverged."
    return paragraphs([f"On the unconstrained scale. {legend}"]) + "".join(rows)


def _checks(fit: Inference) -> str:
    size = sum(quantity.size for quantity in extras.observed_quantities(fit))
    count = min(MOST_REPLICATES, MOST_REPLICATED_VALUES // max(size, 1))
    replicates = extras.replicates(fit, extras.thinned(fit, count))
    rows = [
        f"<h3>{html.escape(quantity.name)}</h3>{_check(fit, quantity, replicates[quantity.name])}"
        for quantity in extras.observed_quantities(fit)
        if quantity.size and quantity.name in replicates
    ]
    legend = "The data is black, and data simulated from the fitted model is blue. They should look alike."
    return paragraphs([legend]) + "".join(rows) if rows else ""


def _check(fit: Inference, quantity: Quantity, replicates: Floats) -> str:
    intervals = fit.posterior.censoring(quantity.name)
    if intervals is None:
        return _row(predictive_panels(quantity, fit.posterior.observed(quantity.name), replicates))
    legend = (
        "Some values are censored, so the black line is an estimate from the data, and the replicates are "
        "uncensored. The estimate is the rougher of the two wherever censoring hides most values."
    )
    return paragraphs([legend]) + svg(survival_panel(quantity.name, intervals, replicates), 1150, 320)


def _row(panels: Iterable[Panel], height: int = 150) -> str:
    return f'<div class="panels">{"".join(svg(panel, height=height) for panel in panels)}</div>\n'


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>{body}</details>"
