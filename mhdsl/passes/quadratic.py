"""Terms that are quadratic in columns of data, such as a squared residual or a Mahalanobis distance.

Their sum depends on the columns only through the cross products, which the rows of a QR factor share.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import sympy
from sympy import Expr, Mul, S, Symbol

from mhdsl.functions.primitive import Equal
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.indexed import Choose, Operand, Total, symbols_of
from mhdsl.ir.operations import Operation
from mhdsl.ir.steps import Loops, loops_of

MOST_EXPANDED = 64  # terms, when a product of sums is multiplied out


class Product(NamedTuple):
    """data × parameters, summed over the loops."""

    data: Expr
    parameters: Expr
    loops: Loops = ()
    slot: Symbol = None  # the template's symbol that it adds to
    around: Loops = ()  # the template's loops, at that symbol

    @property
    def axes(self) -> Loops:
        """There is a column of data for each of their values."""
        return tuple(loop for loop in self.around if loop.symbol in symbols_of(self.data)) + self.loops


class Form(NamedTuple):
    template: Expr  # homogeneous in its slots
    products: list[Product]


class QuadraticForms:
    def __init__(self, rows: frozenset[Symbol], evaluator: Evaluator) -> None:
        self.rows, self.evaluator, self.is_fixed = rows, evaluator, evaluator.is_fixed

    def _is_plain_sum(self, node: Expr) -> bool:
        """Whether it is a sum with the same range at every row."""
        return isinstance(node, Total) and not any(map(self.evaluator.has_counters, node.args[2:]))

    def find(self, node: Expr, degree: int = 2, around: Loops = ()) -> Form | None:
        """The node as a homogeneous polynomial of this degree in columns of data."""
        if symbols_of(node).isdisjoint(self.rows):
            return None
        if degree == 1 and (node.is_Add or self.is_fixed(node)):
            return self.linear(node, around)
        if node.is_Mul:
            return self._among_factors(node.args, degree, around)
        if node.is_Pow and node.exp == degree == 2 and (form := self.find(node.base, 1, around)):
            return form._replace(template=form.template**2)
        if self._is_plain_sum(node):
            form = self.find(node.args[0], degree, (*around, *loops_of(node)))
            return form and form._replace(template=Total(form.template, *node.args[1:]))
        if degree == 1 and isinstance(node, Operation) and node.linear_in is not None:
            linear = node.operands[node.linear_in]
            if form := self.find(linear.args[0], 1, (*around, *loops_of(linear))):
                template = Operand(form.template, *linear.args[1:])
                return form._replace(template=node.xreplace({linear: template}))
        return None

    def _among_factors(self, factors: tuple[Expr, ...], degree: int, around: Loops) -> Form | None:
        """One factor has the whole degree; or under a sum, as in a Mahalanobis distance, two share it."""
        for degrees in [[2], [1, 1]] if degree == 2 and around else [[degree]]:
            found = ((k, self.find(factor, degrees[0], around)) for k, factor in enumerate(factors))
            forms = dict(itertools.islice(((k, form) for k, form in found if form), len(degrees)))
            if len(forms) == len(degrees):
                template = Mul(*(forms[k].template if k in forms else f for k, f in enumerate(factors)))
                return Form(template, [product for form in forms.values() for product in form.products])
        return None

    def linear(self, node: Expr, around: Loops = ()) -> Form:
        """With one product for each distinct function of the parameters."""
        slot = sympy.Dummy(real=True)
        alike: dict[tuple[Expr, Loops], Expr] = {}
        for product in self._products(node):
            key = product.parameters, product.loops
            alike[key] = alike.get(key, S.Zero) + product.data
        return Form(slot, [Product(data, *key, slot, around) for key, data in alike.items()])

    def _products(self, node: Expr) -> list[Product]:
        """The node as a sum of products of data and of parameters."""
        if self.is_fixed(node):
            return [Product(node, S.One)]
        if symbols_of(node).isdisjoint(self.rows):
            return [Product(S.One, node)]
        if node.is_Add:
            return [product for term in node.args for product in self._products(term)]
        if self._is_plain_sum(node):
            return [p._replace(loops=(*loops_of(node), *p.loops)) for p in self._products(node.args[0])]
        if isinstance(node, Choose) and self.is_fixed(node.args[0]):
            return [
                product._replace(data=product.data * Equal(node.args[0], k))
                for k, option in enumerate(node.args[1:], 1)
                for product in self._products(option)
            ]
        if node.is_Mul:
            factors = [self._products(factor) for factor in node.args]
            summed = sum(any(product.loops for product in factor) for factor in factors)
            if math.prod(map(len, factors)) <= MOST_EXPANDED and summed <= 1:
                return [_multiplied(chosen) for chosen in itertools.product(*factors)]
        return [Product(S.One, node)]


def _multiplied(products: tuple[Product, ...]) -> Product:
    data, parameters = Mul(*(p.data for p in products)), Mul(*(p.parameters for p in products))
    return Product(data, parameters, tuple(loop for p in products for loop in p.loops))
