"""The model as a stage of the pipeline leaves it, as text in the language's own notation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sympy import Expr, Symbol
from sympy.printing.str import StrPrinter

from mhdsl.errors import Error, Span, did_you_mean
from mhdsl.ir.indexed import Element, Operand, Reduction
from mhdsl.ir.scan import Scan
from mhdsl.ir.steps import Loop, Rows, Step, loops_of
from mhdsl.model.checked import CheckedModel
from mhdsl.passes.flatten import TOTAL, Program
from mhdsl.passes.joint import Joint
from mhdsl.pipeline import STAGES
from mhdsl.workflow.bound import BoundModel

FIRST_WITH_DATA = "flatten"


def after_stage(model: BoundModel, stage: str) -> str:
    names = list(STAGES)
    if stage not in names:
        message = f"there is no stage `{stage}`; the stages are {', '.join(names)}"
        raise Error(message, hint=did_you_mean(str(stage), names))
    if names.index(stage) >= names.index(FIRST_WITH_DATA):
        model.require_data()
    listing = _Listing()
    match result := getattr(model.pipeline.sampled, STAGES[stage]):
        case CheckedModel():
            return "\n".join(listing.checked(result))
        case Joint():
            return "\n".join(listing.joint(result))
        case Program():
            return "\n".join(listing.program(result))
    return str(result.source)


class _Listing(StrPrinter):  # type: ignore[misc]
    def checked(self, model: CheckedModel) -> Iterator[str]:
        for variable in model.variables.values():
            yield f"{variable.role} {self._read(variable.symbol, variable.shape)}"
        yield ""
        yield from map(self._step, model.definitions)
        for site in model.sites:
            arguments = self._list(site.distribution.dependencies.args)
            statement = f"{self._print(site.element)} ~ {site.distribution.name}({arguments})"
            remarks = [f"in ({self._list(site.support)})", *([site.structure.name] if site.structure else [])]
            yield self._line(" ".join([statement, *remarks]), site.element_rows, site.span)
        for factor in model.factors:
            yield self._line(f"factor {self._print(factor.body)}", factor.rows, factor.span)

    def joint(self, joint: Joint) -> Iterator[str]:
        for block in joint.blocks:
            yield self._line(f"coordinate {self._print(block.element)}", block.rows, block.site.span)
        yield ""
        yield from map(self._step, joint.steps)
        for term in joint.terms:
            step = Step(TOTAL, (), term.rows, term.body, term.span, accumulates=True)
            yield f"{self._step(step)}, {term.kind}"

    def program(self, program: Program) -> Iterator[str]:
        for array, start in program.inputs.items():
            shape = program.workspace.evaluator.shape(array)
            yield f"input {self._read(array, shape)}  # from position[{start}]"
        for name, array in program.outputs.items():
            yield f"output {self._print(array)}  # {name}"
        yield from (f"# {sentence}" for sentence in program.collapses)
        yield ""
        for part in (*(program.order or program.steps), *program.terms):
            if isinstance(part, Scan):
                yield f"scan of {part.turns} turns"
                for step, outer, inner, _ in part.members:
                    turned = self._loops(outer.loops).removeprefix(" for") or " one turn"
                    yield f"    at{turned}: {self._step(replace(step, rows=Rows(inner)))}"
            else:
                yield self._step(part)

    def _step(self, step: Step) -> str:
        assignment = f"{self._print(step.left)} {'+=' if step.accumulates else '='} {self._print(step.body)}"
        return self._line(assignment, step.rows, step.span)

    def _line(self, statement: str, rows: Rows, span: Span | None) -> str:
        statement += self._loops(rows.loops)
        if rows.condition != 1:
            statement += f" if {self._print(rows.condition)}"
        return statement if span is None else f"{statement}  # line {span.line}"

    def _loops(self, loops: Sequence[Loop]) -> str:
        ranges = ("{} in {}:{}".format(*map(self._print, loop)) for loop in loops)
        return f" for {', '.join(ranges)}" if loops else ""

    def _list(self, items: Sequence[object]) -> str:
        return ", ".join(map(self._print, items))

    def _read(self, array: Symbol, indices: Sequence[object]) -> str:
        return f"{array.name}[{self._list(indices)}]" if indices else str(array.name)

    def _print_Dummy(self, symbol: Symbol) -> str:
        return str(symbol.name)

    def _print_Function(self, node: Expr) -> str:
        if isinstance(node, Element):
            return self._read(node.args[0], node.args[1:])
        if isinstance(node, Reduction):
            return f"{type(node).__name__}({self._print(node.args[0])}{self._loops(loops_of(node))})"
        if isinstance(node, Operand):
            return f"[{self._print(node.args[0])}{self._loops(loops_of(node))}]"
        return str(super()._print_Function(node))
