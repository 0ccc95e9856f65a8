import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mhdsl.errors import ModelError, Source
from mhdsl.syntax.parser import parse, parse_expression

# The model, the text under the carets, and words from the message or its hint.
MISTAKES = [
    ("m <- a + b", "<-", "defined with `=`"),
    ("mu[i] <- a", "<-", "defined with `=`"),
    ("x ~ Normal(0, 1);  # prior", ";", "remove the `;`"),
    ("a = 1; b = 2", ";", "one statement a line"),
    ("// a prior", "//", "start with `#`"),
    ("x ~ Normal(0, 1) // a prior; weak", "//", "start with `#`"),
    ("parameters {", "parameters {", "no blocks"),
    ("data {\n int N;\n}", "data {", "no blocks"),
    ("real<lower=0> x;", "real", "not declared with a type"),
    ("vector[N] y;", "vector", "not declared with a type"),
    ("int N;", "int", "not declared with a type"),
    ("x<lower=0> ~ Normal(0, 1)", "<lower=", "after the distribution"),
    ("for (i in 1:N) {", "for", "end of its statement"),
    ("if (a > 0) {", "if", "where("),
    ("target += -x^2;", "target +=", "factor"),
    ("total += x", "total += ", "defined once"),
    ("total *= x", "*=", "defined once"),
    ("target += -x^2", "target += ", "factor"),
    ("x(1) -= 2", "-=", "+= -amount"),
    ("x(1) += 2", "x(1)", "x'(t) = ..."),
    ("x(0) = 2", "x(0)", "no differential equation"),
    ("x''(t) = -x(t)", "x''", "v'(t)"),
    ("x'(0) = 1", "0", "plain name"),
    ("x'(t, s) = 1", "x'(t, s)", "time alone"),
    ("x' = -x", "x'", "x'(t)"),
    ("dx/dt = -x", "dx/dt", "x'(t)"),
    ("m = x'(1)", "x'(1)", "only on the left"),
    ("m = 2(a + b)", "2", "`*`"),
    ("m = (a + b)(c + d)", "(a + b)", "`*`"),
    ("f(a, b) = a", "f(a, b)", "def"),
    ("def f[1](a) = a", "f[1]", "plain name"),
    ("y ~ D weighted", "weighted", "weighted (w)"),
    ("y ~ D weight (w)", "weight (w)", "`weighted`?"),
    ("x ~ normal(0, 1) T[0,];", "T[0,]", "truncation"),
    ("x ~ dnorm(0, 1) I(0,)", "I(0,)", "right_censored"),
    ("m = X %*% b", "%*%", "`@`"),
    ("m = a .* b", ".*", "element-wise"),
    ("m = a > 0 && b > 0", "&&", "`and`"),
    ("m = a || b", "||", "`a or b`"),
    ("y ~ Normal(a + (b || c), 1)", "||", "`a or b`"),
    ("y ~ s(x) + (1 + x | g / h) + z", "|", "`u[g]`"),
    ("y ~ (x || g)", "||", "`u[g]`"),
    ("y | trials(n) ~ x", "|", "Binomial(n, p)"),
    ("factor normal_lpdf(y | 0, 1)", "|", "logpdf"),
    ("m = !a", "!", "not x"),
    ("m = a > 0 ? a : b", "?", "where("),
    ("m = a if c else b", "else", "where("),
    ('x = pm.Normal("x", 0, 1)', "pm.Normal", "x ~ Normal"),
    ("with pm.Model():", "with ", "not Python"),
    ("m = np.exp(x)", "np.", "no prefix"),
    ("m = X.T @ y", ".T", "transpose"),
    ("m = X' @ y", "X'", "transpose"),
    ("tau.y ~ Gamma(1, 1)", "tau.y", "use `_`"),
    ("data Sepal.Length[N]", "Sepal.Length", "from"),
    ("m = X[i, ]", "[i, ]", "`:`"),
    ("m[i] = 1 for i in range(N)", "range(", "1:N"),
    ("x ~ Normal(0, 1) in [0, 1]", "[", "round brackets"),
    ("def f(x): return x", ":", "after `=`"),
    ("m = a + \\\n b", "\\", "bracket is open"),
    ("m = 0 < a < 1", "<", "cannot be chained"),
    ("x ~ Normal(0, 1\ny ~ Normal(x, 1)", "(", "never closed"),
    ("x ~ Normal(0, 1  # )", "(", "never closed"),
    ("x ~ Normal(0, 1))", ")", "closes nothing"),
    ("x ~ Normal(a[1), 1)", ")", "write `]`"),
    ("x ~ Normal(0,\n  1 2)", "2", "comma"),
    ("m = b[“low”]", "“", 'type `"`'),
    ('m = b["low]', '"', "never closed"),
    ("x ~ Normal(−1, 1)", "−", "type `-`"),
    ("m = a−b", "−", "type `-`"),
    ("m = σ²", "²", "type `^2`"),
    ("m = a\u200b", "\u200b", "U+200B"),
    ("m = 2x", "x", "`*`"),
    ("m = a +\n b", "+", "bracket is open"),
    ("m = a\n + b", "+ b", "starts with an operator"),
    ("x Normal(0, 1)", "Normal", "x ~ Normal("),
    ("m == 2", "m == 2", "`=` to define"),
    ("m = 1:3", ":", "range"),
    ("m = a for i in N", "N", "no range"),
    ("x ~ D for i in 1:N positive", "positive", "constraints, then"),
    ("t ~ D right_censored", "right_censored", "needs a condition"),
    ("t ~ D censored if c", "censored if c", "_censored`?"),
    ("t ~ D interval_censored if c", "interval_censored if c", "two bounds"),
    ("x ~ D in (0, 1, 2)", "(0, 1, 2)", "two ends"),
    ("x ~ D if c", "if", "for i in 1:N if"),
    ("factor ~ D", "factor", "reserved"),
    ("pi ~ Beta(1, 1)", "pi", "reserved"),
    ("inf[1:2] = 3", "inf", "reserved"),
    ("data in[N]", "in", "reserved"),
    ("logit(p) = a", "logit(p)", "inv_logit"),
    ("x ~ D(sd=1, 0)", "0", "no name follows"),
    ("x ~ D(sd=1, sd=2)", "sd", "twice"),
    ("m = [a=1]", "a=1", "`==`"),
    ("def f(x, x) = x", "x", "repeated"),
    ("def f(1) = 2", "1", "plain names"),
    ("data y[1:N]", "1:N", "sizes, not ranges"),
    ("data y[N] x[N]", "x", "commas"),
    ("data y,\n x", ",", "start each line"),
    ("data n = 10", "10", "--data n=10"),
    ("data y = [1, 2]", "y = [1, 2]", "cannot give their values"),
    ("data g[N] in J = [a]", "a", "in quotes"),
    ("data g[N] from mass", "mass", "in quotes"),
    ('data u[J] by "g"', '"g"', "by county"),
    ("data g[N] in J in K", "in K", "already"),
]


@pytest.mark.parametrize(("text", "marked", "words"), MISTAKES)
def test_each_mistake_is_placed_and_explained(text, marked, words):
    with pytest.raises(ModelError) as caught:
        parse(Source(f"ok ~ Normal(0, 1)  # a; b <- c\n{text}\n"))
    error = caught.value
    assert (error.span.text, error.span.line > 1) == (marked, True)
    assert error.hint and words in f"{error.message} {error.hint}"


def test_a_whole_message():
    with pytest.raises(ModelError) as caught:
        parse(Source("data y\nm <- 2 * y\n", "m.mh"))
    assert str(caught.value) == (
        "m.mh:2:3: names are defined with `=`\n  2 | m <- 2 * y\n    |   ^^\n  hint: write `m = a + b * x`"
    )


@pytest.mark.parametrize("text", ["", "3 /", "exp(1", "a = 2", "__import__('os').system('ls')"])
def test_a_bad_expression_names_its_option(text):
    with pytest.raises(ModelError, match=r"^--from:1:"):
        parse_expression(text, "--from")


WORDS = 'data def factor propose for in if via and not pi x f by from positive right_censored 1 2.5 "a"'
PIECES = [*WORDS.split(), *"()[],:~=+-*^<';.#\n\"θ−", "x ~ D", "f(x)", "x[1]", "(0, 1)", "for i in 1:N"]


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=10))
def test_any_text_is_parsed_or_explained(pieces):
    try:
        parse(Source(" ".join(pieces)))
    except ModelError as error:
        assert error.hint and "^" in error.span.excerpt()
