"""Expressions, in the order and with the brackets that a person would write."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import sympy
from sympy import Add, Expr, S, Symbol, oo

from mhdsl.derivation.breaking import TERM, unbroken
from mhdsl.derivation.nodes import (
    GLOSSARY,
    LONG_NAMES,
    Defining,
    Holds,
    Listed,
    Signed,
    Slope,
    named,
)
from mhdsl.derivation.notation import Text
from mhdsl.derivation.ordering import as_fraction, in_order, is_negative, numeral
from mhdsl.derivation.parts import Parts
from mhdsl.derivation.products import antilog, exponential
from mhdsl.functions.logic import Floor, Present, is_condition
from mhdsl.functions.primitive import Comparison, Equal, Less, Where
from mhdsl.functions.record import record_of
from mhdsl.ir.indexed import Choose, Element, Operand, Reduction, Total, symbols_of
from mhdsl.ir.operations import Cholesky, Operation


class Level(IntEnum):
    """How tightly a piece holds together."""

    SUM = 0
    OPEN = 1  # takes in whatever factor follows it: `log x`, or a sum over an index
    QUOTIENT = 2
    PRODUCT = 3
    POWER = 4
    ATOM = 5


Piece = tuple[str, Level]
_CONSTANTS = {S.Pi: "π", S.Exp1: "e", S.Infinity: "∞", S.NegativeInfinity: "-∞"}
_SUBSCRIPTS = "₀₁₂₃₄"
_REDUCTIONS = {"Total": "∑", "Prod": "∏", "Largest": "max", "Smallest": "min"}
_RELATIONS = {"<": "<", "<=": "≤", "==": "="}
_NEGATED = {"<": "≥", "<=": ">", "==": "≠"}
_MIRRORED = str.maketrans("<>≤≥", "><≥≤")


class Vocabulary(NamedTuple):
    """What a model's text gives meaning to."""

    shapes: Mapping[str, Sequence[Expr]]  # of every name that is taken
    functions: Collection[str] = ()
    decimals: Sequence[Expr] = ()  # long numbers, which a formula should show as they were written


def _signed(text: str) -> str:
    return f"- {text[1:]}" if text.startswith("-") else f"+ {text}"


class Printer:
    def __init__(self, notation: Text, vocabulary: Vocabulary) -> None:
        self.notation = notation
        self.taken, self.functions, self._decimals = vocabulary
        self.glossary: dict[str, str] = {}  # of the notation that has been used
        self.parts = Parts(notation, self.taken)
        self._indices: dict[Symbol, str] = {}
        self._spelt: dict[str, list[str]] = {}
        for name in self.taken:
            self._spelt.setdefault(notation.name(name), []).append(name)
        self._ambiguous = {name for alike in self._spelt.values() if len(alike) > 1 for name in alike}

    @contextmanager
    def naming(self, indices: Iterable[Symbol]) -> Iterator[None]:
        """Give each index a name that means nothing else."""
        outer = dict(self._indices)
        for index in indices:
            choices = itertools.chain([index.name], "ijkmnrsvw", (f"i{k}" for k in itertools.count(1)))
            busy = self._indices.values()
            self._indices[index] = next(c for c in choices if c not in self.taken and c not in busy)
        yield
        self._indices = outer

    def __call__(self, node: Expr, level: Level = Level.SUM) -> str:
        text, own = self._piece(node)
        return text if own >= level else self.notation.group(text)

    def function(self, name: str) -> str:
        """Under a longer name, if the model has a variable that looks like the short one."""
        is_taken = self.notation.name(name) in self._spelt or name in self.functions
        shown = LONG_NAMES.get(name, name) if is_taken else name
        if name in GLOSSARY:
            self.glossary[shown] = GLOSSARY[name].replace(f"{name}(", f"{shown}(")
        return self.notation.function(shown)

    def _explain(self, sign: str) -> None:
        self.glossary[sign] = GLOSSARY[sign]

    def _piece(self, node: Expr) -> Piece:
        if node in self.parts.names:
            return self._read(*self.parts.names[node].args)
        piece = self._in_full(node)
        if node.args and not isinstance(node, Defining | Signed | Holds):
            self.parts.written.append((node, piece[0]))
        return piece

    def _in_full(self, node: Expr) -> Piece:
        kind, write = type(node).__name__, self.notation
        if node in _CONSTANTS:
            return write.signs(_CONSTANTS[node]), Level.SUM if is_negative(node) else Level.ATOM
        if node.is_Number:
            text = numeral(node, write)
            simple = Level.ATOM if re.fullmatch(r"[\d.]+", text) else Level.QUOTIENT
            return text, Level.SUM if is_negative(node) else simple
        if node.is_Symbol or isinstance(node, Element):
            return self._read(*(node.args or (node,)))
        if is_condition(node):
            self._explain("[…]")
            return write.group(self.condition(node), "[]"), Level.ATOM
        if node.is_Add:
            return self._sum(node.args), Level.SUM
        if isinstance(node, sympy.exp) and (form := exponential(node.args[0])) != node:
            return self._piece(form)
        if node.is_Mul or (node.is_Pow and node.exp.is_Number and node.exp.is_negative):
            return self._product(node)
        if node.is_Pow:
            return self._power(*node.args)
        if (inside := antilog(node)) is not None:
            text, level = self._piece(inside)
            atomic = level == Level.ATOM and not isinstance(inside, Where)
            bare = atomic or (level == Level.OPEN and not inside.is_Mul)
            return write.function("log") + (f" {text}" if bare else write.group(text)), Level.OPEN
        if kind in _REDUCTIONS:
            return self._reduction(node)
        record = record_of(node)
        if record.brackets:
            return write.group(self(node.args[0]), record.brackets), Level.ATOM
        if record.slope_of:
            whole, which = record.slope_of
            self._explain("∂₁")
            call = self._call(whole.notation.removeprefix("log "), whole.shown(*node.args))[0]
            return f"{write.signs(f'∂{_SUBSCRIPTS[which]}log')} {call}", Level.OPEN
        # A node of the class `LowerSolve` is set by the method `_lower_solve_node`, if there is one.
        method = re.sub("(?=[A-Z])", "_", kind).lower() + "_node"
        special: Callable[..., Piece] | None = getattr(self, method, None)
        if special is None and isinstance(node, Operation):
            return self._operation(node)
        return (
            special(*node.args)
            if special
            else self._call(record.notation or record.called or kind, record.shown(*node.args))
        )

    def _read(self, array: Symbol, *indices: Expr) -> Piece:
        write = self.notation
        if isinstance(array, Slope):
            return self._partial(write.signs("ℓ"), self._read(array.of, *indices)[0])
        name = self._indices.get(array, array.name)
        text = write.literal(name) if name in self._ambiguous else write.name(name)
        if not re.fullmatch(r'\w+|".*"|:', name):  # an expression of data, as it was written
            text = write.group(text)
        return write.element(text, [self(index) for index in indices]) if indices else text, Level.ATOM

    def _sum(self, terms: Sequence[Expr]) -> str:
        first, *others = (self._piece(term) for term in in_order(terms))
        return f"{TERM} ".join([first[0], *(_signed(text) for text, _ in others)])

    def _factors(self, factors: Sequence[Expr], last_is_open: bool) -> Piece:
        write, texts, level = self.notation, [], Level.ATOM
        alone = len(factors) == 1 and write.is_typeset
        for k, factor in enumerate(factors, 1):
            text, level = self._piece(factor)
            if level == Level.OPEN and not (last_is_open and k == len(factors)):
                inside = antilog(factor)
                text = write.group(text) if inside is None else self._call("log", [inside])[0]
                level = Level.ATOM
            elif level in (Level.SUM, Level.QUOTIENT) and not alone:
                text, level = write.group(text), Level.ATOM
            texts.append(text)
        return write.product(texts or ["1"]), min(level, Level.PRODUCT) if len(texts) > 1 else level

    def _product(self, product: Expr) -> Piece:
        write, whole = self.notation, self.notation.is_typeset
        sign, above, below, last = as_fraction(product, self._decimals)
        if below:
            (over, _), (under, level) = (self._factors(side, whole) for side in (above, below))
            text = write.fraction(over, under if whole or level >= Level.POWER else write.group(under))
            level = Level.PRODUCT if whole else Level.QUOTIENT
            if last is not None:
                text, level = write.product([text if whole else write.group(text), self(last)]), Level.OPEN
        else:
            text, level = self._factors(above, True)
            text = write.group(text) if level == Level.SUM else text
        return sign + text, Level.SUM if sign else level

    def _power(self, base: Expr, exponent: Expr) -> Piece:
        if exponent == S.Half:
            text, level = self._piece(base)
            return self.notation.root(text, base.is_Atom and level == Level.ATOM), Level.POWER
        text, level = self._piece(exponent)
        return self.notation.power(self(base, Level.ATOM), text, level == Level.ATOM), Level.POWER

    def _call(self, name: str, arguments: Sequence[Expr]) -> Piece:
        return self.function(name) + self.notation.group(", ".join(map(self, arguments))), Level.ATOM

    def _reduction(self, node: Reduction) -> Piece:
        body, index, low, high = node.args
        condition = S.One
        if isinstance(body, Where) and body.args[2] == node.identity:
            condition, body = body.args[:2]
        ends = self(low), self(high)
        with self.naming([index]):
            only = "" if condition == 1 else self.condition(condition)
            if isinstance(node, Total) and body == 1 and only:
                self._explain("#{…}")
                within, colon = map(self.notation.signs, (" in ", ":"))
                rows = f"{self(index)}{within}{colon.join(ends)}, {only}"
                return self.notation.signs("#") + self.notation.group(rows, "{}"), Level.ATOM
            sign = self.notation.over(_REDUCTIONS[type(node).__name__], self(index), *ends, only)
            return f"{sign} {self(body, Level.OPEN)}", Level.OPEN

    def condition(self, node: Expr, holds: bool = True) -> str:
        write = self.notation
        if node.is_Add and is_condition(node):
            return self.condition(1 - node, not holds)
        if node.is_Add and all(map(is_condition, Add.make_args(1 - node))):  # none of several
            return self.condition(Less(0, 1 - node, evaluate=False), not holds)
        if isinstance(node, Where) and holds:
            chosen, otherwise = (write.words("true") if b == 1 else self.condition(b) for b in node.args[1:])
            return write.cases(chosen, self.condition(node.args[0]), otherwise)
        if isinstance(node, Present):
            return self(node.args[0]) + write.signs(" is observed" if holds else " is missing")
        either = isinstance(node, Less) and node.args[0] == 0 and node.args[1].is_Add
        if node.is_Mul or (either and all(map(is_condition, node.args[1].args))):
            parts = node.args if node.is_Mul else node.args[1].args
            word = TERM + write.signs(" and " if node.is_Mul == holds else " or ")
            texts = (self.condition(part, holds) for part in parts)
            return word.join(write.group(t) if " or " in t or " and " in t else t for t in texts)
        if not isinstance(node, Comparison):
            return self.condition(Equal(node, 0, evaluate=False), not holds)
        return self._comparison(node, holds)

    def _comparison(self, node: Comparison, holds: bool) -> str:
        (left, right), write = node.args, self.notation
        if node.sign == "<=" and any(side.is_Float and abs(side) > 1e308 for side in node.args):
            ends = (side * oo if side.is_Float else side for side in node.args)  # the largest double
            return self.condition(Less(*ends, evaluate=False), holds)
        if isinstance(node, Equal) and left == Floor(right):
            return self(right) + write.signs(" is whole" if holds else " is not whole")
        if left == 0 and right.is_Add:
            left = -Add(*(term for term in right.args if is_negative(term)))
            right += left
        sign = (_RELATIONS if holds else _NEGATED)[node.sign]
        if left.is_number:
            left, sign, right = right, sign.translate(_MIRRORED), left
        return f"{self(left)}{TERM} {write.signs(sign)} {self(right)}"

    def _signed_node(self, total: Expr) -> Piece:
        return ("{} " if self.notation.is_typeset else "") + _signed(self(total)), Level.SUM

    def _defining_node(self, node: Expr) -> Piece:
        return self._in_full(node)

    def _part_node(self, name: Symbol, *indices: Expr) -> Piece:
        return self._read(name, *indices)

    def _holds_node(self, condition: Expr) -> Piece:
        return self.condition(condition), Level.SUM

    def _prime_node(self, element: Expr, mark: str = "′") -> Piece:
        array, *indices = element.args or (element,)
        text = self(array) + self.notation.signs(mark).rstrip()
        return self.notation.element(text, list(map(self, indices))) if indices else text, Level.ATOM

    def _trajectory_node(self, state: Expr, time: Expr, *_: Expr) -> Piece:
        return self(state) + self.notation.group(self(time)), Level.ATOM

    def _derivative_node(self, top: Expr, bottom: Expr) -> Piece:
        return self._partial(self(top), self(bottom))

    def _partial(self, top: str, bottom: str) -> Piece:
        write, d = self.notation, self.notation.signs("∂")
        text = write.fraction(d + top, d + bottom).replace(" / ∂", "/∂")
        return text, Level.PRODUCT if write.is_typeset else Level.OPEN

    def _uncensored_node(self, element: Expr) -> Piece:
        return self._prime_node(element, "*")

    def _named_node(self, name: Symbol, *arguments: Expr) -> Piece:
        if not arguments:
            return self.notation.function(name.name), Level.ATOM
        return self._call(name.name, arguments)

    def _where_node(self, condition: Expr, chosen: Expr, otherwise: Expr) -> Piece:
        if otherwise == 0:
            indicator, (text, level) = self(condition), self._piece(chosen)
            is_sum = chosen.is_Add and level == Level.SUM
            sign = "-" if text.startswith("-") and not is_sum else ""
            text = self.notation.group(text) if is_sum else text.removeprefix(sign)
            level = Level.PRODUCT if is_sum else min(max(level, Level.OPEN), Level.PRODUCT)
            text = indicator if text == "1" else self.notation.product([indicator, text])
            return sign + text, Level.SUM if sign else level
        return self.notation.cases(self(chosen), self.condition(condition), self(otherwise)), Level.ATOM

    def _listed_node(self, *items: Expr) -> Piece:
        return "[" + f",{TERM} ".join(unbroken(self(item)) for item in items) + "]", Level.ATOM

    def _choose_node(self, index: Expr, *options: Expr) -> Piece:
        indices = [index]
        if all(isinstance(option, Choose) for option in options) and len({o.args[0] for o in options}) == 1:
            indices.append(options[0].args[0])
            options = tuple(Listed(*option.args[1:]) for option in options)
        return self.notation.element(self(Listed(*options)), list(map(self, indices))), Level.ATOM

    def _root_node(self, level: Expr, increasing: Expr, unknown: Symbol, *_: Expr) -> Piece:
        self._explain("root")
        t = sympy.Dummy("t", real=True)
        with self.naming([t]):
            equation = f"{self(t)}: {self(increasing.xreplace({unknown: t}))} = {self(level)}"
        return self.notation.function("root") + self.notation.group(equation), Level.ATOM

    def _operand_node(self, body: Expr, *axes: Expr) -> Piece:
        """A vector or matrix under its own name if it has one, and otherwise by its general element."""
        bound = tuple(index for index, length in zip(axes[::2], axes[1::2], strict=True) if length != 1)

        def whole(node: Expr) -> Expr:
            if isinstance(node, Element) and node.args[-len(bound) :] == bound:
                array, *lead = node.args[: -len(bound)]
                full = self.taken.get(array.name, ())[len(lead) :]
                if not any((a - b).is_nonzero for a, b in zip(full, axes[1::2], strict=False)):
                    return Element(array, *lead, *[Symbol(":")] * len(bound)) if lead else array
            if isinstance(node, Choose) and node.args[0] in bound:
                return Listed(*map(whole, node.args[1:]))
            is_factor = isinstance(node, Cholesky) and node.indices == bound
            return named("chol", node.args[0]) if is_factor else node

        # Only multiples of single arrays: a product of two would read as a matrix product.
        total = Add(*(c * whole(rest) for c, rest in (term.as_coeff_Mul() for term in Add.make_args(body))))
        if symbols_of(total).isdisjoint(bound):
            return self._piece(total)
        if bound and body in (Equal(*bound[:1], bound[-1]), Where(Equal(bound[0], bound[-1]), 1, 0)):
            return self.notation.literal("I"), Level.ATOM
        with self.naming(bound):
            inside = self.notation.group(self(body), "[]")
            return f"{inside}_{{{', '.join(map(self, bound))}}}", Level.ATOM

    def _inverse(self, matrix: Operand) -> str:
        return self.notation.power(self(matrix, Level.ATOM), "-1", True)

    def _operation(self, node: Operation) -> Piece:
        whole = self._call(*node.printed())[0]
        at = [self(index) for index, length in zip(node.indices, node.shape, strict=True) if length != 1]
        return self.notation.element(whole, at) if at else whole, Level.ATOM

    def _cholesky_slope_node(self, matrix: Operand, *at: Expr) -> Piece:
        entry = self.notation.element(self.notation.group(self(matrix)), list(map(self, at[2:])))
        return self._partial(self(Cholesky(matrix, *at[:2])), entry)

    def _solve_node(self, matrix: Operand, right: Operand, *at: Expr) -> Piece:
        write, known = self.notation, self(right, Level.ATOM)
        solution = self._inverse(matrix) + ("" if known == write.literal("I") else f" {known}")
        indices = at[:1] if right.shape[1] == 1 else at
        return write.element(write.group(solution), list(map(self, indices))), Level.ATOM

    _lower_solve_node = _solve_node

    def _quadratic_node(self, matrix: Operand, column: Operand) -> Piece:
        vector = self(column, Level.ATOM)
        row = f"{{{vector}}}" if self.notation.is_typeset else vector
        return f"{row}{self.notation.signs('ᵀ')} {self._inverse(matrix)} {vector}", Level.PRODUCT
