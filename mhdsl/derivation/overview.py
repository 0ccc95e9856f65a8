"""What a long page opens with: the model's statements, and a table of its transforms."""

from __future__ import annotations

from collections.abc import Iterable

from sympy import Add, Expr

from mhdsl.derivation.layout import Line, Section, listed, say
from mhdsl.derivation.tidy import summed, tidy
from mhdsl.derivation.worked import Worked
from mhdsl.ir.steps import Rows
from mhdsl.passes.blocks import Block
from mhdsl.syntax import tree


def statements_section(statements: Iterable[tree.Statement]) -> Section:
    return Section("The model", [Line("", say("{}", s)) for s in statements if not isinstance(s, tree.Data)])


def transforms_section(worked: Worked, blocks: Iterable[Block]) -> Section:
    section = Section("Transforms", columns=("parameter", "support", "coordinate", "log Jacobian"))
    for block in (block for block in blocks if block.steps):
        site, jacobian = block.site, _log_jacobian(worked, block)
        if site.structure:
            cells = [site.variable.symbol, site.structure.description, block.coordinate, jacobian]
        else:
            coordinate = say("{} = {}", block.element, tidy(block.forward))
            cells = [site.element, say("({}, {})", *map(tidy, site.support)), coordinate, jacobian]
        section.tell("", listed(cells, ",  "))
    return section


def _log_jacobian(worked: Worked, block: Block) -> Expr:
    """Of one element, or of one vector or matrix whose elements are tied together."""
    outer = len(block.site.rows.loops if block.site.structure else block.rows.loops)
    parts = (
        summed(tidy(worked.without_roots(body)), Rows(rows.loops[outer:]))
        for rows, body in block.log_jacobian
    )
    return tidy(Add(*parts))
