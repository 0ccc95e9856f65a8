import pytest

import mhdsl

HEAD = "data time[N], y[N], when[D], dose[D], who[D] in J\nk ~ LogNormal(0, 1)\n"
DATA = {"time": [1, 9], "y": [1, 2], "when": [0, None, 2], "dose": [1, None, 3], "who": [1, 2, 2], "J": 2}
DECAY, READ = "x'(t) = -k * x(t)\n", "\ny ~ Normal(x(time), 1)"

# The model, the text under the carets, and words from the message or its hint.
MISTAKES = [
    (DECAY + READ, "x'(t)", "no initial value"),
    (DECAY + "x(0) = 1\nx(1) = 2" + READ, "x(1) = 2", "more than one initial value"),
    (DECAY + DECAY + "x(0) = 1" + READ, DECAY.strip(), "more than one rate"),
    (DECAY + "z'(t) = x(t)\nx(0) = 1\nz(1) = 0" + READ, "z(1) = 0", "two starts"),
    (DECAY + "z'(t) = x(t)\nx(-k) = 1\nz(-2 * k) = 0" + READ, "z(-2 * k) = 0", "two starts"),
    (DECAY + "x(2) = 1" + READ, READ.strip(), "time 1, before its start at 2"),
    (DECAY + "x(1) = 1\nx(when) += dose" + READ, "x(when) += dose", "jumps at time 0, before"),
    ("x'(t) = -k * x(t - 1)\nx(0) = 1" + READ, "x(t - 1)", "delays"),
    ("def past(s) = x(s - k)\nx'(t) = -past(t)\nx(0) = 1" + READ, "x(s - k)", "delays"),
    ("x'(t) = -k * x(3)\nx(0) = 1" + READ, "x(3)", "write `x(t)`"),
    ("x'(t) = -k * x\nx(0) = 1" + READ, "x", "call it"),
    (DECAY + "x(0) = 1\ny ~ Normal(x, 1)", "x", "call it"),
    (DECAY + "x(0) = 1\nx(1) += x(1)" + READ, "x(1)", "same system"),
    (DECAY + "x(0) = 1\nx(when) += 1" + READ, "x(when) += 1", "`when` is needed here"),
    (DECAY + "x(0) = 1\nx(1 / when[1]) += 1" + READ, "x(1 / when[1]) += 1", "not a finite number"),
    (DECAY + "x(0) = 1\nx ~ Normal(0, 1)" + READ, "x'(t)", "another meaning"),
    (DECAY + "x(0) = 1\ny ~ Normal(x(time, 2), 1)", "x(time, 2)", "time alone"),
    ("a = x(1)\nx'(t) = -a\nx(0) = 1" + READ, "a = x(1)", "cycle"),
    ("a = k * x(t)\nx'(t) = -a\nx(0) = 1" + READ, "a = k * x(t)", "def a(t)"),
    ("x'(t) = -y[floor(t) + 1] * x(t)\nx(0) = k" + READ, "x'(t) = -y[floor(t) + 1] * x(t)", "no element 9"),
    (
        "x[j]'(t) = -x[j + 1](t) for j in 1:2\nx(0) = k",
        "x[j]'(t) = -x[j + 1](t) for j in 1:2",
        "no element 3",
    ),
    ("x[1:2]'(t) = -x(t)\nx[1](0) = k", "x[1](0) = k", "`x[2]` has no initial value"),
    ("x[1:600]'(t) = -sum(x(t))\nx(0) = k", "x[1:600]'(t) = -sum(x(t))", "the limit is 500"),
    ("f ~ Spline(1)\nx'(t) = f(t)\nx(0) = k" + READ, "f(t)", "on a grid"),
]


@pytest.mark.parametrize(("text", "marked", "words"), MISTAKES)
def test_each_mistake_is_placed_and_explained(text, marked, words):
    with pytest.raises(mhdsl.Error) as caught:
        mhdsl.parse(HEAD + text, DATA)
    error = caught.value
    assert (error.span.text, words in f"{error.message} {error.hint}") == (marked, True), str(error)
