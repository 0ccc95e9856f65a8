import dataclasses
import tempfile
from fractions import Fraction

import lark
import platformdirs
import pytest

from mhdsl.errors import ModelError, Source
from mhdsl.syntax import tree
from mhdsl.syntax.grammar import lark_parser
from mhdsl.syntax.parser import MAX_CHARACTERS, MAX_NESTING, parse, parse_expression, read_source


def show(node):
    """A tree with every grouping made visible."""
    match node:
        case tree.Name():
            return node.name + "'" * node.proposed
        case tree.Number() | tree.Text():
            return str(node.value)
        case tree.Chain():
            return f"({show(node.first)} {' '.join(f'{sign} {show(x)}' for sign, x in node.rest)})"
        case tree.Binary():
            return f"({show(node.left)} {node.operator} {show(node.right)})"
        case tree.Node():
            parts = [getattr(node, field.name) for field in dataclasses.fields(node)[1:]]
            if isinstance(node, tree.Sampling) and node.weight is None:
                parts.pop()
            return f"{type(node).__name__}({', '.join(show(part) for part in parts if part != ())})"
        case tuple():
            return f"[{' '.join(map(show, node))}]"
    return "_" if node is None else node


def statements(text):
    return [show(statement) for statement in parse(Source(text))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b + c * d / e @ f", "(a - b + (c * d / e @ f))"),
        ("-x^2", "Unary(-, (x ^ 2))"),
        ("a ** b ^ -c", "(a ^ (b ^ Unary(-, c)))"),
        ("a * +b", "(a * b)"),
        ("a - (b - c)", "(a - (b - c))"),
        ("not a == b and c or d or e", "((Unary(not, (a == b)) and c) or d or e)"),
        ("a<-1", "(a < Unary(-, 1))"),
        ("x[K+1:T, :, 2:, :3]", "Index(x, [Range((K + 1), T) Range(_, _) Range(2, _) Range(_, 3)])"),
        ("[0.1, 1e-3, .5, 2., 1_000,]", "List([1/10 1/1000 1/2 2 1000])"),
        ("[b['low'], b[\"#1\"]]", "List([Index(b, [low]) Index(b, [#1])])"),
        ("[f(k) for k in 1:K]", "List([Comprehension(Call(f, [k]), For([[k 1 K]], _))])"),
        ("sum(k for k in 1:K, j in 1:k if c)", "Call(sum, [Comprehension(k, For([[k 1 K] [j 1 k]], c))])"),
        ("f[g, 1](x)", "Call(f, [x], [g 1])"),
        ("Gamma(3, scale=pi)", "Call(Gamma, [3], [[scale Constant(pi)]])"),
        ("θ + β₁ + 体重 + y\u0302 + info + format", "(θ + β₁ + 体重 + ŷ + info + format)"),
    ],
)
def test_expressions(text, expected):
    assert show(parse_expression(text, "--from")) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "x ~ D positive, ordered restricted",
            "Sampling(x, D, [Constraint(positive, _) "
            "Constraint(ordered, _) Constraint(restricted, _)], _, _)",
        ),
        (
            "x ~ D in (0, a) via f for i in 1:N",
            "Sampling(x, D, [Constraint(in, [0 a])], f, For([[i 1 N]], _))",
        ),
        (
            "t ~ D left_censored if a interval_censored (l, h) if b",
            "Sampling(t, D, [Censoring(left, a, _) Censoring(interval, b, [l h])], _, _)",
        ),
        ("(a, b) ~ (D, E)", "Sampling(Tuple([a b]), Tuple([D E]), _, _)"),
        ("unit ~ positive unit", "Sampling(unit, positive, [Constraint(unit, _)], _, _)"),
        ("by = from + restricted", "Define(by, (from + restricted), _)"),
        ("factor -x for i in 1:N if c", "Factor(Unary(-, x), For([[i 1 N]], c))"),
        ("y ~ D(a) weighted (2 * w)", "Sampling(y, Call(D, [a]), _, _, (2 * w))"),
        (
            "x[j]'(t) = -x[j](t) for j in 1:J",
            "Rate(Call(x, [t], [j]), Unary(-, Call(x, [t], [j])), For([[j 1 J]], _))",
        ),
        ("def f(x, k) = x", "Function(f, [x k], x)"),
        ("propose x[1]' ~ x", "Propose(Sampling(Index(x', [1]), x, _, _))"),
        ('data r[N] in K = ["low", -1] from "R"', "Data(r, [N], K, [low -1], _, R)"),
        ('data by[J, 2] from ["a", "b"] by from', "Data(by, [J 2], _, _, from, List([a b]))"),
    ],
)
def test_statements(text, expected):
    assert statements(text) == [expected]


def test_the_statements_of_a_state():
    assert statements("x'(t) = 1\nx(t0) = a\nx[who](when + lag) += dose") == [
        "Rate(Call(x, [t]), 1, _)",
        "Initial(Call(x, [t0]), a, _)",
        "Jump(Call(x, [(when + lag)], [who]), dose, _)",
    ]


def test_lines_comments_and_data_items():
    text = "\ufeff# title\r\n\r\ndata a, b  # two\r\nm = (a +  # goes on\r\n\r\n  b)\r\n"
    assert statements(text) == ["Data(a, _, _, _, _)", "Data(b, _, _, _, _)", "Define(m, (a + b), _)"]
    assert statements("# nothing") == []


def test_spans_cover_what_was_written():
    _, define = parse(Source("data a\nm = (a + 1) * f(2)  # note"))
    assert (define.span.text, define.span.line) == ("m = (a + 1) * f(2)", 2)
    assert (define.right.span.text, define.right.first.span.text) == ("(a + 1) * f(2)", "a + 1")


def test_a_long_sum_stays_flat():
    assert len(parse_expression(" + ".join(["x"] * 3000), "sum").rest) == 2999


@pytest.mark.parametrize(
    "text",
    [
        "(" * 2000 + "x" + ")" * 2000,
        "-" * 2000 + "x",
        "x^" * 2000 + "x",
        "x" + "[1]" * 2000,
        "not " * 2000 + "x",
    ],
    ids=["brackets", "signs", "powers", "indices", "negations"],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(ModelError, match=f"more than {MAX_NESTING} levels"):
        parse(Source(f"m = {text}"))


def test_nesting_within_the_limit_is_read():
    assert parse(Source("m = " + "f((" * 29 + "-" * 29 + "x" + "))" * 29))


@pytest.mark.parametrize("literal", ["1e999999999", "1e-999999999", "2e308", "9" * 5000])
def test_extreme_literals_are_refused(literal):
    with pytest.raises(ModelError, match="this number is"):
        parse_expression(literal, "x")


def test_the_smallest_literal_is_exact():
    assert parse_expression("1e-308", "x").value == Fraction(1, 10**308)


def test_reading_a_windows_file(tmp_path):
    (path := tmp_path / "m.mh").write_bytes("θ ~ D\r\n".encode("utf-8-sig"))
    assert read_source(path) == Source("θ ~ D\n", str(path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("x ~ D".encode("utf-16"), "not UTF-8"),
        (b"#" * (MAX_CHARACTERS + 1), "longer than"),
    ],
    ids=["absent", "utf-16", "long"],
)
def test_unreadable_files(tmp_path, content, cause):
    if content:
        (tmp_path / "m.mh").write_bytes(content)
    with pytest.raises(ModelError, match=cause):
        read_source(tmp_path / "m.mh")


TEXT = "data y[N] in J\ny[1:] ~ D(a**2, s=-b) in (0, inf) for i in 1:N"


@pytest.fixture
def parse_afresh(tmp_path, monkeypatch):
    """As a new process would, with its cache in `tmp_path`. The tree must be the usual one."""
    expected = parse(Source(TEXT))
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def check():
        lark_parser.cache_clear()
        assert parse(Source(TEXT)) == expected
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    return check


def test_the_tables_are_cached_privately_and_rebuilt_if_damaged(parse_afresh, tmp_path):
    (tables,) = parse_afresh()
    assert tables.parent == tmp_path / "mhdsl" / "shared"
    assert not tables.parent.stat().st_mode & 0o077
    written, size = tables.stat().st_mtime_ns, tables.stat().st_size
    assert parse_afresh()[0].stat().st_mtime_ns == written
    tables.write_bytes(tables.read_bytes()[: size // 2])
    assert parse_afresh()[0].stat().st_size > size // 2


@pytest.mark.parametrize("obstacle", ["mhdsl", f"mhdsl/shared/lark-{lark.__version__}.tables/file"])
def test_no_cache_is_needed(parse_afresh, tmp_path, capfd, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).touch()
    assert parse_afresh() == [tmp_path / obstacle]
    assert capfd.readouterr() == ("", "")
