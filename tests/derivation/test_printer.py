"""Printed text, read back by the usual rules of precedence, has the value of the expression."""

import math
import random
import re

import pytest
import sympy
from sympy import Rational, exp, log

from mhdsl.derivation.breaking import unbroken
from mhdsl.derivation.layout import Section
from mhdsl.derivation.notation import Text
from mhdsl.derivation.printer import Printer, Vocabulary
from mhdsl.derivation.products import exponential
from mhdsl.derivation.setting import Setter
from mhdsl.derivation.tidy import tidy
from mhdsl.functions import Log1mExp, Log1pSquare, LogAddExp, LogGamma, LogPhi, Sigmoid, Softplus
from mhdsl.functions.primitive import plain

VALUES = {"a": 0.7, "b": 1.3, "cc": 0.4}
NAMES = VALUES | {"π": math.pi, "e": math.e}
FUNCTIONS = {
    "exp": math.exp, "log": math.log, "Γ": math.gamma, "√": math.sqrt,
    "logit⁻¹": lambda x: 1 / (1 + math.exp(-x)), "Φ": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
}  # fmt: skip
RAISED = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
TOKEN = re.compile(rf"logit⁻¹|[0-9.]+(?:e-?[0-9]+)?|[a-z]+|[{RAISED}]+|\S")


class Reader:
    """Juxtaposition binds tighter than `/`, and a function without brackets takes all of a product."""

    def __init__(self, text):
        self.tokens = ["", *reversed(TOKEN.findall(text))]

    def sum(self):
        total = 0 if self.tokens[-1] == "-" else self.quotient()
        while self.tokens[-1] in ("+", "-"):
            total += (1 if self.tokens.pop() == "+" else -1) * self.quotient()
        return total

    def quotient(self):
        value = self.product()
        while self.tokens[-1] == "/":
            self.tokens.pop()
            value /= self.product()
        return value

    def product(self):
        value = 1
        while self.tokens[-1] not in ("", "+", "-", "/", ")"):
            if self.tokens[-1] == "·":
                self.tokens.pop()
            value *= self.power()
        return value

    def power(self):
        value = self.atom()
        if self.tokens[-1] and self.tokens[-1][0] in RAISED:
            return value ** int(self.tokens.pop().translate(str.maketrans(RAISED, "-0123456789")))
        return value ** self.atom() if self.tokens[-1] == "^" and self.tokens.pop() else value

    def atom(self):
        token = self.tokens.pop()
        if token == "(":
            value = self.sum()
            assert self.tokens.pop() == ")"
            return value
        if token in FUNCTIONS:
            return FUNCTIONS[token](
                self.atom() if self.tokens[-1] == "(" or token == "√" else self.quotient()
            )
        return NAMES[token] if token in NAMES else float(token)


def positive(generator, depth):
    symbols = [sympy.Symbol(name, positive=True) for name in VALUES]
    if not depth:
        return (
            generator.choice([*symbols, *symbols, 2, Rational(3, 10), Rational(1, 3), 2 * sympy.pi])
            + sympy.S.Zero
        )
    x, y, r = positive(generator, depth - 1), positive(generator, depth - 1), real(generator, depth - 1)
    return generator.choice(
        [x + y, x * y, x / y, x ** (r / 4), sympy.sqrt(x), exp(r / 4), Sigmoid(r), 1 + r**2]
    )


def real(generator, depth):
    x = positive(generator, depth)
    if not depth:
        return generator.choice([x, -x])
    r, s = real(generator, depth - 1), real(generator, depth - 1)
    logs = [log(x), Softplus(r), LogGamma(x), Log1pSquare(r), LogAddExp(r, s), Log1mExp(-x), LogPhi(r / 4)]
    return generator.choice([r - s, r * s, -r / x, *(r * one - s / 2 for one in logs)])


@pytest.mark.parametrize("seed", range(40))
def test_reads_back(seed):
    expression = real(random.Random(seed), 2)
    value = float(plain(expression).subs({symbol: VALUES[symbol.name] for symbol in expression.free_symbols}))
    printer = Printer(Text(), Vocabulary(dict.fromkeys(VALUES, ())))
    for form in (expression, tidy(expression)):
        assert Reader(unbroken(printer(form))).sum() == pytest.approx(value, rel=1e-9, abs=1e-12), printer(
            form
        )
        if abs(value) < 100:
            text = unbroken(printer(exponential(form)))
            assert Reader(text).sum() == pytest.approx(math.exp(value), rel=1e-8), text


@pytest.mark.parametrize("seed", range(20))
def test_a_formula_that_is_broken_and_has_named_parts_reads_back(seed):
    generator = random.Random(seed)
    expression = real(generator, 3) * real(generator, 2) + real(generator, 3)
    value = float(plain(expression).subs({symbol: VALUES[symbol.name] for symbol in expression.free_symbols}))
    section = Section("A formula")
    section.add("", "{}", expression)
    setter = Setter(Printer(Text(), Vocabulary(dict.fromkeys(VALUES, ()))), 44)
    rows = [row.content for row in next(setter.sections([section])).rows]
    assert max(map(len, rows)) <= 42
    assert all(row.count("(") == row.count(")") for row in rows)
    text, *definitions = re.split(r"\n(?:with|and) ", "\n".join(rows))
    parts = dict(re.split(r"\s+= ", definition, maxsplit=1) for definition in definitions)
    while name := re.search("A[₀-₉]+", text):
        text = f"{text[: name.start()]}({parts[name[0]]}){text[name.end() :]}"
    assert Reader(text.replace("×", "·")).sum() == pytest.approx(value, rel=1e-9, abs=1e-12), rows


def test_a_long_decimal_is_not_multiplied_out():
    x, printer = sympy.Symbol("x"), Printer(Text(), Vocabulary({}, decimals=[Rational("59.3")]))
    assert unbroken(printer((x / Rational("59.3")) ** 2 / 3)) == "x² / (3 · 59.3²)"
