"""Compiling a generated module, with the kernels that it imports. Each kernel is built once and kept."""

from __future__ import annotations

import ast
import ctypes
import functools
import importlib
import inspect
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mhdsl.machine import instructions
from mhdsl.machine.instructions import Kernel
from mhdsl.machine.linking import inlinable, link
from mhdsl.machine.loading import Code, Library, host_stamp
from mhdsl.machine.references import reached_from
from mhdsl.machine.store import Entry, installation_folder, model_folder, sources_stamp
from mhdsl.machine.translation import symbol_of, translate


def compile_module(source: str, exported: Collection[str]) -> Code:
    """The source is in the subset of Python that `translation` describes."""
    return _translated(source, exported)()


def _translated(source: str, exported: Collection[str]) -> Callable[[], Code]:
    """What is left to do is LLVM's work, which lets go of Python's lock."""
    tree = ast.parse(source)
    kernels = imported_kernels(tree)
    module = translate(tree.body, kernels)
    # Level 3 unrolls whole matrices, which can treble the wait and gains about 1%.
    return functools.partial(link, module, exported, list(map(_built, kernels.values())), level=2)


@functools.lru_cache(32)
def begin_compiling(source: str, exported: tuple[str, ...]) -> Callable[[], Code]:
    """Returns the function that waits for the code, which a thread makes meanwhile.

    The source holds sizes but no data, so other data of the same shape usually finds it in the cache.
    """
    entry = Entry(model_folder(), source, sources_stamp("."), host_stamp())
    found: Code | None = entry.read()
    if found is not None:
        return lambda: found
    thread = ThreadPoolExecutor(1)
    code = thread.submit(entry.remembered, _translated(source, exported))
    thread.shutdown(wait=False)
    return code.result


def cached_module(source: str, exported: tuple[str, ...]) -> Code:
    return begin_compiling(source, exported)()


def imported_kernels(tree: ast.Module) -> dict[str, Kernel]:
    return {
        alias.name: getattr(importlib.import_module(node.module or ""), alias.name)
        for node in tree.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }


def _entry(kernel: Kernel, name: str) -> Entry:
    files = sorted({inspect.getfile(function) for function in reached_from(kernel)})
    stamps = sources_stamp("machine", "numerics"), *map(sources_stamp, files)
    return Entry(installation_folder(), name, *stamps, host_stamp())


@functools.cache
def _built(kernel: Kernel) -> bytes | Code:
    symbol = symbol_of(kernel)

    def build() -> bytes | Code:
        from mhdsl.machine.building import c_module

        module = c_module(symbol, kernel)
        is_finished = hasattr(kernel, "is_not_inlined") or _is_iterative(kernel)
        return link(module, [symbol]) if is_finished else inlinable(module, symbol)

    return _entry(kernel, symbol).remembered(build)


def _is_iterative(kernel: Kernel) -> bool:
    """A function of numbers that loops, as a series does, would gain nothing from being inlined."""
    own = (function for function in reached_from(kernel) if function.__module__ != instructions.__name__)
    nodes = (node for function in own for node in ast.walk(ast.parse(inspect.getsource(function))))
    is_scalar = "Doubles" not in kernel.__annotations__.values()
    return is_scalar and any(isinstance(node, ast.For | ast.While) for node in nodes)


@functools.cache
def on_arrays(kernel: Kernel) -> Callable[..., NDArray[np.float64]]:
    """A compiled kernel of floats, applied to each element of arrays that broadcast together."""
    names = [f"x{k}" for k in range(len(inspect.signature(kernel).parameters))]
    source = (
        f"from {kernel.__module__} import {kernel.__name__}\n"
        f"def each(count: int, out, {', '.join(names)}):\n"
        f"    for i in range(count):\n"
        f"        out[i] = {kernel.__name__}({', '.join(f'{name}[i]' for name in names)})"
    )
    code = _entry(kernel, source).remembered(lambda: compile_module(source, ["each"]))
    each = Library(code).function("each")
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(names)))

    def apply(*arguments: ArrayLike) -> NDArray[np.float64]:
        arrays = [np.array(array, np.float64, order="C") for array in np.broadcast_arrays(*arguments)]
        out = np.empty_like(arrays[0])
        prototype(each.address)(out.size, *(array.ctypes.data for array in (out, *arrays)))
        return out

    return apply


@functools.cache
def on_pointers(kernel: Kernel) -> Callable[..., None]:
    """A kernel that is `not_inlined`, to be called on contiguous arrays of doubles and on integers."""
    code = _built(kernel)
    assert isinstance(code, Code)
    function = Library(code).function(symbol_of(kernel))
    *kinds, _ = kernel.__annotations__.values()
    pointer = np.ctypeslib.ndpointer(np.float64, flags="C_CONTIGUOUS")
    prototype = ctypes.CFUNCTYPE(None, *(pointer if kind == "Doubles" else ctypes.c_int64 for kind in kinds))
    return lambda *arguments: prototype(function.address)(*arguments)
