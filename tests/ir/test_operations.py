"""Every record of `ir.operations`: its kernel, adjoint, exact value and page, against its NumPy value."""

import ctypes
import inspect

import numpy as np
import pytest
import sympy
from scipy import special

import mhdsl
from mhdsl.ir.evaluator import Evaluator
from mhdsl.ir.grid import Grid
from mhdsl.ir.indexed import Element, Operand, new_index, symbols_of
from mhdsl.ir.operations import OPERATIONS, Forward, Operation
from mhdsl.ir.operations.path import Path
from mhdsl.ir.operations.record import letters
from mhdsl.machine.kernels import compile_module
from mhdsl.machine.loading import Library


def each(condition):
    records = [record for record in OPERATIONS if condition(record)]
    return pytest.mark.parametrize("record", records, ids=lambda record: record.__name__)


def example(record, shortest, seed=0):
    """Operands, and a direction in which they may move. Each letter has a length of its own."""
    generator = np.random.default_rng(seed)
    names = dict.fromkeys("".join(map(letters, record.takes.values())))
    lengths = {letter: shortest + k for k, letter in enumerate(names)}
    if "pair" in record.takes:
        lengths["s"] = lengths["t"]
    shapes = [[lengths[letter] for letter in letters(axes)] for axes in record.takes.values()]
    operands, direction = ([generator.uniform(0.1, 0.9, shape) for shape in shapes] for _ in range(2))
    for k, name in enumerate(record.takes):
        if name == "included":
            operands[k], direction[k] = 1.0 * (operands[k] != operands[k].min()), 0 * direction[k]
        if name == "L":
            operands[k], direction[k] = (
                np.tril(operands[k]) + shortest * np.eye(shortest),
                np.tril(direction[k]),
            )
    if np.isnan(record.on_arrays(*operands)).any():  # it needs a positive definite matrix
        operands[0] = operands[0] @ operands[0].T + np.eye(shortest)
        direction[0] = direction[0] + direction[0].T
    return lengths, operands, direction


def change_along(record, operands, direction, step=1e-7):
    ahead, behind = ([x + h * d for x, d in zip(operands, direction, strict=True)] for h in (step, -step))
    return (record.on_arrays(*ahead) - record.on_arrays(*behind)) / (2 * step)


def run(kernel, arrays, lengths):
    names = list(inspect.signature(kernel).parameters)
    declared = ", ".join([*names[: len(arrays)], *(f"{name}: int" for name in names[len(arrays) :])])
    source = f"from {kernel.__module__} import {kernel.__name__}\n"
    source += f"def run({declared}):\n    {kernel.__name__}({', '.join(names)})"
    function = Library(compile_module(source, ["run"])).function("run")
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays), *[ctypes.c_int64] * len(lengths))
    prototype(function.address)(*(array.ctypes.data for array in arrays), *lengths.values())


def compiled(record, lengths, operands, weights):
    """The result, and what the adjoint adds to each operand's."""
    outputs = [np.full([lengths[k] for k in shape], np.nan) for shape in (record.gives, *record.work)]
    given = [operand.copy() for operand in operands]
    run(record.kernel, [*given, *outputs], lengths)
    assert all(map(np.array_equal, given, operands))
    result, adjoints = outputs[0].copy(), [np.ones(operand.shape) for operand in operands]
    if record.adjoint is not None:
        run(record.adjoint, [*given, *outputs, *adjoints, np.array(weights)], lengths)
    return result, [adjoint - 1 for adjoint in adjoints]


@each(lambda record: hasattr(record, "kernel"))
@pytest.mark.parametrize("shortest", [1, 5, 41])  # plain loops, and then BLAS
def test_kernel_and_adjoint(record, shortest):
    lengths, operands, direction = example(record, shortest + ("included" in record.takes))
    expected = record.on_arrays(*operands)
    weights = np.random.default_rng(1).normal(size=np.shape(expected))
    result, adjoints = compiled(record, lengths, operands, weights)
    np.testing.assert_allclose(result, expected, 1e-9, 1e-11)
    change = sum(np.vdot(adjoint, d) for adjoint, d in zip(adjoints, direction, strict=True))
    assert change == pytest.approx(np.vdot(weights, change_along(record, operands, direction)), 1e-5, 1e-5)


@each(lambda record: hasattr(record, "exactly"))
def test_exact_value(record):
    _, operands, _ = example(record, 3)
    rational = np.vectorize(sympy.Rational, otypes=[object])
    exact, expected = record.exactly(*(rational(x).tolist() for x in operands)), record.on_arrays(*operands)
    for at in np.ndindex(np.shape(expected)):
        assert not sympy.S(exact[at]).has(sympy.Float)
        assert float(exact[at]) == pytest.approx(expected[at], 1e-10)


@each(lambda record: record.partials is not Operation.partials)
def test_printed_chain_rule(record):
    _, operands, direction = example(record, 4)
    evaluator, moves, nodes = Evaluator(), {}, []
    for values, change in zip(operands, direction, strict=True):
        array, moved, at = (
            sympy.Dummy(real=True),
            sympy.Dummy(real=True),
            [new_index("i") for _ in values.shape],
        )
        evaluator.values |= {array: values, moved: change}
        moves[array] = moved
        nodes.append(
            Operand(Element(array, *at), *(x for pair in zip(at, values.shape, strict=True) for x in pair))
        )
    expected = change_along(record, operands, direction)
    for at in np.ndindex(np.shape(expected)):
        node, total = record(*nodes, *(k + 1 for k in at)), 0.0
        assert evaluator.at(node, Grid()) == record.on_arrays(*operands)[at]
        for element, rows, slope in node.partials():
            assert symbols_of(element) & moves.keys()
            grid = evaluator.grid(rows)
            total += grid.flat(evaluator.at(slope * element.xreplace(moves), grid)).sum()
        assert total == pytest.approx(expected[at], 1e-5, 1e-6)


@each(lambda record: record.called)
def test_in_a_model(record):
    """On data and on parameters: the compiled density, its gradient, the exported module and the page."""
    _, operands, direction = example(record, 2)
    names = record.arguments()
    operands = [*operands[: len(names)], *(np.ones(x.shape) for x in operands[len(names) :])]
    shapes = {name: ", ".join(letters(record.takes[name]).upper()) for name in names}
    indices = "ij"[: len(record.gives)]
    loops = ", ".join(
        f"{i} in 1:{n}" for i, n in zip(indices, np.shape(record.on_arrays(*operands)), strict=True)
    )
    element = f"[{', '.join(indices)}]" if loops else ""
    text = f"""
        data {", ".join(f"{name}[{shape}], d{name}[{shape}]" for name, shape in shapes.items())}
        u ~ Flat()
        fixed = {record.called}({", ".join(names)})
        moving = {record.called}({", ".join(f"{name} + u * d{name}" for name in names)})
        factor sin(moving{element} + u * fixed{element}) {f"for {loops}" if loops else ""}"""
    data = dict(zip(names, operands, strict=False)) | {
        f"d{n}": d for n, d in zip(names, direction, strict=False)
    }

    def expected(u):
        moved = (x + u * d for x, d in zip(operands, direction, strict=True))
        return np.sin(record.on_arrays(*moved) + u * record.on_arrays(*operands)).sum()

    model, exported, u = mhdsl.parse(text, data), {}, 0.05
    exec(model.export(), exported)
    for density in (model.log_density_and_gradient, exported["log_density_and_gradient"]):
        value, gradient = density([u])
        assert value == pytest.approx(expected(u), 1e-10)
        assert gradient[0] == pytest.approx((expected(u + 1e-6) - expected(u - 1e-6)) / 2e-6, 1e-5)
    page = model.derive()
    assert "∂ℓ/∂u" in str(page) and page.latex()
    assert float(page.log_density.subs(page.coordinates[0], u)) == pytest.approx(expected(u), 1e-10)


def in_logs(single, pair):
    """The forward and backward passes in SciPy: the total, and each state's posterior probability."""
    before, after = [single[0]], [np.zeros(single.shape[1])]
    for t in range(1, len(single)):
        before.append(single[t] + special.logsumexp(before[-1][:, None] + pair[t % len(pair)], axis=0))
        after.append(special.logsumexp(pair[-t % len(pair)] + single[-t] + after[-1], axis=1))
    total = special.logsumexp(before[-1])
    return total, np.exp(np.array(before) + after[::-1] - total)


@pytest.mark.parametrize("seed", range(24))
def test_no_state_is_lost_however_far_it_falls_behind(seed):
    generator = np.random.default_rng(seed)
    steps, states, spread = 60, 2 + seed % 3, [1, 30, 300, 3000][seed % 4]
    single = spread * generator.normal(size=(steps, states))
    pair = generator.choice([1, 400]) * generator.normal(size=(generator.choice([1, steps]), states, states))
    forbidden = generator.random(pair.shape) < 0.6 if seed % 2 else np.tri(states, k=-1, dtype=bool)
    pair = np.where(forbidden & ~np.eye(states, dtype=bool), -np.inf, pair)
    single[:, 1:][generator.random((steps, states - 1)) < 0.05] = -np.inf
    lengths = {"t": steps, "k": states, "s": len(pair)}
    result, (of_single, of_pair) = compiled(Forward, lengths, [single, pair], 1.0)
    with np.errstate(divide="ignore"):
        total, posterior = in_logs(single, pair)
    assert result == pytest.approx(total, 1e-12)
    np.testing.assert_allclose(of_single, posterior, atol=1e-9)
    np.testing.assert_allclose(of_pair.sum((0, 1)), posterior[1:].sum(0), atol=1e-7)

    uniforms, drawn = generator.random((20, steps)), []
    for row in uniforms:
        drawn.append(compiled(Path, lengths, [single, pair, row], None)[0])
    np.testing.assert_array_equal(drawn, Path.on_arrays(single, pair, uniforms))
    many = Path.on_arrays(single, pair, generator.random((2000, steps)))
    shares = (many[..., None] == 1 + np.arange(states)).mean(0)
    assert np.abs(shares - posterior).max() < 5 * 0.5 / np.sqrt(len(many))


def test_a_chain_with_no_possible_path_has_a_density_of_zero():
    single, pair = np.array([[0, -np.inf], [-np.inf, 0]]), np.array([[[0, -np.inf], [0, 0]]])
    assert compiled(Forward, {"t": 2, "k": 2, "s": 1}, [single, pair], 0.0)[0] == -np.inf
    assert np.isnan(compiled(Path, {"t": 2, "k": 2, "s": 1}, [single, pair, np.ones(2) / 2], None)[0]).all()


X = np.array([3.0, -1.0, 4.0, 1.5, 9.0, 2.0, 2.0, np.nan])
GROUPS = np.array([1, 2, 1, 1, 2, 2, 1, 3])
DATA = {"x": X, "g": GROUPS, "A": [[0, 2.0], [3, 1]]}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("median(x[1:7] * u)", lambda u: np.median(X[:7] * u)),
        ("quantile(x[1:7], inv_logit(u))", lambda u: np.quantile(X[:7], special.expit(u))),
        (
            "sum(quantile(x[1:6]^2 + u, [0, 0.3, 1]))",
            lambda u: np.quantile(X[:6] ** 2 + u, [0, 0.3, 1]).sum(),
        ),
        (
            "sum(j * median(sin(u * x[i]) for i in 1:N if g[i] == j) for j in 1:2)",
            lambda u: sum(j * np.median(np.sin(u * X[j == GROUPS])) for j in (1, 2)),
        ),
        (
            "u * median(abs(x[i] - x[j]) for i in 2:7, j in 1:5 if j < i)",
            lambda u: u * np.median([abs(X[i] - X[j]) for i in range(1, 7) for j in range(min(i, 5))]),
        ),
        (
            "sum(median(cos(u * x[i - 2:i])) for i in 3:7)",
            lambda u: sum(np.median(np.cos(u * X[i - 3 : i])) for i in range(3, 8)),
        ),
        ("logdet(u * A)", lambda u: np.log(6 * u**2)),
    ],
)
def test_as_users_write_them(expression, expected):
    model = mhdsl.parse(f"data x[N], g[N], A[K, K]\nu ~ Flat()\nfactor {expression}", DATA)
    value, gradient = model.log_density_and_gradient([0.7])
    assert value == pytest.approx(expected(0.7))
    assert gradient[0] == pytest.approx((expected(0.7 + 1e-6) - expected(0.7 - 1e-6)) / 2e-6, 1e-6)
    assert str(model.derive())


def test_a_models_own_names_win():
    text = "def outer(a) = a + 1\nmedian ~ Flat()\nquantile = 2\nfactor -outer(median)^2 * quantile"
    assert mhdsl.parse(text).log_density([2.0]) == -18


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("quantile(x[1:7], 95)", "probabilities from 0 to 1"),
        ("sum(quantile(x[1:7], [0.5, 95]))", "probabilities from 0 to 1"),
        ("sum(quantile(x[1:7], x[1:2]))", "probabilities from 0 to 1"),
        ("cholesky(A) @ x[1:2] @ x[1:2]", "positive definite"),
        ("cholesky(outer(x[6:7], x[6:7])) @ x[1:2] @ x[1:2]", "jitter"),
        ("sum(median(k * j * x[1] for k in 1:90000) for j in 1:90000)", "the limit is"),
        ("quantile(x)", "quantile(x, p)"),
        ("median(x)", "missing"),
        ("median(A)", "takes a vector"),
        ("logdet(x)", "square matrix"),
        ("sum(median(x[1:i]) for i in 1:3)", "one size at every row"),
        ("sum(solve(A, x))", "`x`"),
    ],
)
def test_mistakes(expression, words):
    with pytest.raises(mhdsl.Error) as raised:
        mhdsl.parse(f"data x[N], g[N], A[K, K]\nu ~ Normal({expression}, 1)", DATA)
    assert words in str(raised.value)
    assert raised.value.span.line == 2
