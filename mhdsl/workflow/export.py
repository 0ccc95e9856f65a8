"""The generated density and gradient, with every kernel that they call, as one module that needs no mhdsl."""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterable

from mhdsl.codegen.compiled import DENSITY_FUNCTION
from mhdsl.results.naming import printable
from mhdsl.sampling.target import DENSITY, GRADIENT, VALUES
from mhdsl.workflow.bound import BoundModel

PLAIN = "mhdsl.workflow.plain_kernels"
# `math` raises where compiled code gives an infinity or NaN, as in the unused branch of a `where`.
SPECIAL = {"lgamma": "gammaln", "gamma": "gamma", "erf": "erf", "erfc": "erfc"}
TEMPLATE = '''\
"""The log density of a model and its gradient, exported by mhdsl. It runs without mhdsl.

A position has one number for each of `COORDINATES`, on the scales that `mhdsl derive` prints.
The density includes every constant and Jacobian. The data is built in.
"""

{text}

{imports}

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


DATA = np.array({data})
'''


def export(model: BoundModel) -> str:
    model.require_data()
    outline = model.pipeline.outline
    generated = model.pipeline.differentiated
    bundle = _Bundle(generated.source)
    bundle.add("", DENSITY_FUNCTION)
    functions = re.sub(r"\bmath\.(\w+)", lambda m: _from_math(m[1]), bundle.text())
    places = {
        name: at for name, at in generated.values.items() if outline.quantities[name].role == "parameter"
    }
    entries = (
        f"{n!r}: (slice({at.start}, {at.stop}), {outline.quantities[n].shape})" for n, at in places.items()
    )
    return TEMPLATE.format(
        text="\n".join(f"#   {printable(line)}".rstrip() for line in model.source.text.strip().splitlines()),
        imports="import numpy as np" + "\nfrom scipy import special" * ("special." in functions),
        coordinates=_lines("[", map(repr, outline.coordinate_names()), "]"),
        parameters=_lines("{", entries, "}"),
        scratch=generated.scratch_size,
        settings=len(generated.settings),
        function=DENSITY_FUNCTION,
        functions=functions,
        data=_numbers(generated.data.tolist()),
        DENSITY=DENSITY, GRADIENT=GRADIENT, VALUES=VALUES,
    )  # fmt: skip


def _from_math(name: str) -> str:
    return f"special.{SPECIAL[name]}" if name in SPECIAL else f"np.{name}"


def _lines(opening: str, items: Iterable[str], closing: str) -> str:
    return "\n".join([opening, *(f"    {item}," for item in items), closing])


def _numbers(values: list[float]) -> str:
    rows = (", ".join(map(repr, values[start : start + 5])) for start in range(0, len(values), 5))
    return re.sub(r"nan|inf", r"np.\g<0>", _lines("[", rows, "]"))


@functools.cache
def _source(module: str) -> str:
    return inspect.getsource(importlib.import_module(module))


@functools.lru_cache(32)
def _definitions(source: str) -> dict[str, ast.stmt]:
    """The statement that gives each of a module's names."""
    found: dict[str, ast.stmt] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mhdsl."):
            found |= {alias.name: node for alias in node.names}
        elif isinstance(node, ast.Assign):
            found |= {name.id: node for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)}
    return found


class _Bundle:
    """Definitions from several modules, each after those that it uses. The generated module is called ""."""

    def __init__(self, generated: str) -> None:
        self._generated = generated
        self._names: dict[tuple[str, str], str] = {}
        self._texts: dict[ast.stmt, str] = {}

    def add(self, module: str, name: str) -> str:
        """Returns what the definition is called here, which differs if two modules use one name."""
        module = PLAIN if module and name in _definitions(_source(PLAIN)) else module
        source = _source(module) if module else self._generated
        node = _definitions(source)[name]
        if isinstance(node, ast.ImportFrom):
            return self.add(node.module or "", name)
        if (module, name) not in self._names:
            for own in (own for own, other in _definitions(source).items() if other is node):
                taken = own in self._names.values()
                self._names[module, own] = f"{own}_{module.rpartition('.')[2]}" if taken else own
            self._texts[node] = self._renamed(module, source, node)
        return self._names[module, name]

    def _renamed(self, module: str, source: str, node: ast.stmt) -> str:
        text = ast.get_source_segment(source, node) or ""  # without its decorators
        if isinstance(node, ast.FunctionDef) and module:
            arguments = re.sub(r": \w+(\[.*?\])?", "", ast.unparse(node.args))
            body = source.splitlines()[node.body[0].lineno - 1 : node.end_lineno]
            text = "\n".join([f"def {node.name}({arguments}):", *body])
        parts = list(ast.walk(ast.parse(textwrap.dedent(text))))
        used = {part.id for part in parts if isinstance(part, ast.Name)} | {getattr(node, "name", "")}
        for name in sorted(used & _definitions(source).keys()):
            if (here := self.add(module, name)) != name:
                text = re.sub(rf"(?<![\w.]){name}\b", here, text)
        return text

    def text(self) -> str:
        """The model's own function, and then the kernels."""
        *kernels, density = self._texts.values()
        constants = "\n".join(text for text in kernels if not text.startswith("def "))
        functions = [text for text in kernels if text.startswith("def ")]
        return "\n\n\n".join(filter(None, [density, *functions, constants]))
