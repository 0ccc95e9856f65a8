"""The module that is compiled, with its kernels and data written in, so that it needs no mhdsl."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from mhdsl.codegen.compiled import DENSITY_FUNCTION
from mhdsl.machine.instructions import Fortran
from mhdsl.machine.kernels import imported_kernels
from mhdsl.machine.references import references
from mhdsl.results.naming import printable
from mhdsl.sampling.target import DENSITY, GRADIENT, VALUES
from mhdsl.workflow.bound import BoundModel

NOT_IN_NUMPY = {"lgamma": "special.gammaln", "erf": "special.erf", "erfc": "special.erfc"}
TEMPLATE = '''\
"""The log density of a model and its gradient, exported by mhdsl. It runs without mhdsl.

A position has one number for each of `COORDINATES`, on the scales that `mhdsl derive` prints.
The density includes every constant and Jacobian. The data is built in.
"""

{text}

from __future__ import annotations

import ctypes
from types import SimpleNamespace

import numpy as np
{scipy}
# Python's own `math` raises where machine code gives an infinity or NaN.
math = SimpleNamespace{math}

COORDINATES = {coordinates}
DIMENSION = len(COORDINATES)
# Where `density` leaves each parameter in its scratch array, and the parameter's shape.
PARAMETERS = {parameters}


def log_density(position):
    return _call(position, {DENSITY})[0]


def log_density_and_gradient(position):
    return _call(position, {GRADIENT})[:2]


def constrain(position):
    """The parameters, on the scale that the model is written in."""
    scratch = _call(position, {VALUES})[2]
    return {{name: scratch[at].reshape(shape)[()] for name, (at, shape) in PARAMETERS.items()}}


def _call(position, mode):
    position = np.asarray(position, float).reshape(DIMENSION)
    gradient, scratch = np.zeros(DIMENSION), np.zeros({scratch})
    with np.errstate(all="ignore"):
        value = {function}(position, gradient, DATA, np.zeros({settings}), scratch, mode)
    return float(value), gradient, scratch


{functions}


DATA = {data}
'''
_OWN_NAMES = DENSITY_FUNCTION, *re.findall(r"(?m)^(?:def )?(\w+)(?:\(| = )", TEMPLATE)


def export(model: BoundModel) -> str:
    model.require_data()
    outline = model.pipeline.outline
    generated = model.pipeline.differentiated
    bundle = _Bundle(imported_kernels(ast.parse(generated.source)))
    functions = "\n\n\n".join([generated.source[generated.source.index("def ") :].strip(), *bundle.texts])
    from_math = {n: NOT_IN_NUMPY.get(n, f"np.{n}") for n in sorted(re.findall(r"\bmath\.(\w+)", functions))}
    places = {
        name: at for name, at in generated.values.items() if outline.quantities[name].role == "parameter"
    }
    entries = (
        f"{n!r}: (slice({at.start}, {at.stop}), {outline.quantities[n].shape})" for n, at in places.items()
    )
    return TEMPLATE.format(
        text="\n".join(f"#   {printable(line)}".rstrip() for line in model.source.text.strip().splitlines()),
        scipy="from scipy import special\n" if from_math.keys() & NOT_IN_NUMPY else "",
        math=_lines("(", (f"{name}={value}" for name, value in from_math.items()), ")"),
        coordinates=_lines("[", map(repr, outline.coordinate_names()), "]"),
        parameters=_lines("{", entries, "}"),
        scratch=generated.scratch_size,
        settings=len(generated.settings),
        function=DENSITY_FUNCTION,
        functions=functions,
        data=_literal(generated.data),
        DENSITY=DENSITY, GRADIENT=GRADIENT, VALUES=VALUES,
    )  # fmt: skip


def _lines(opening: str, items: Iterable[str], closing: str) -> str:
    return "\n".join([opening, *(f"    {item}," for item in items), closing])


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"np.array({_literal(tuple(value.tolist()))})"
    if isinstance(value, tuple) and len(value) > 5:
        items = [_literal(item) for item in value]
        return _lines("(", (", ".join(items[at : at + 5]) for at in range(0, len(items), 5)), ")")
    return re.sub(r"\b(nan|inf)\b", r"np.\1", repr(value))


class _Bundle:
    """The source of some kernels, and of all that they refer to."""

    def __init__(self, kernels: dict[str, Any]) -> None:
        self.texts: list[str] = []
        self._values = dict.fromkeys(_OWN_NAMES) | kernels  # by their names here
        for name, kernel in kernels.items():
            self._write(name, kernel)

    def _add(self, name: str, value: Any) -> str:
        """Gives its name here, which differs if another module has used that name."""
        while self._values.get(name, value) is not value:
            name += "_"
        if name not in self._values:
            self._values[name] = value
            self._write(name, value)
        return name

    def _write(self, name: str, value: Any) -> None:
        if inspect.isfunction(value):
            text = re.sub(r"^(@.*\n)*def \w+", f"def {name}", inspect.getsource(value))
            used = {own: other for own, other in references(value).items() if not inspect.ismodule(other)}
            renamed = {own: self._add(own, other) for own, other in used.items()}
            heading, _, rest = text.partition("(")
            text = heading + "(" + re.sub(r"(?<![\w.])\w+", lambda word: renamed.get(word[0], word[0]), rest)
            self.texts.append(text.strip())
        elif inspect.isclass(value):
            self.texts.append(inspect.getsource(value).strip())
        else:
            if isinstance(value, Fortran):
                self._add(Fortran.__name__, Fortran)
            self.texts.append(f"{name} = {_literal(value)}")
