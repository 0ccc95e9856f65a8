from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from mhdsl.errors import ModelError

HOMES = {"county": ["west", "east", "west"], "y": [1, 2, 3]}
JOINED = "y[N], county[N] in J, u[J] by county"


def test_sizes_are_read_solved_and_declared(load):
    data = load("N, x[N + 1], X[2, K - 1], g[M] in 3", {"x": [1, 2, 3], "X": [[1], [2]], "g": [3]})
    assert data.sizes == {"N": 2, "K": 2, "M": 1}
    assert data.values["N"].shape == () and data.values["N"] == 2


def test_a_size_matches_exactly_and_is_never_an_undeclared_column(load):
    assert load("y[N]", {"y": [1, 2], "n": 5}).sizes == {"N": 2}
    assert load("y[N]", pd.DataFrame({"y": [1, 2], "N": [7, 7]})).sizes == {"N": 2}


@pytest.mark.parametrize(
    ("items", "data", "cause"),
    [
        ("x[N], y[N]", {"x": [1, 2], "y": [1]}, "`x` has 2 values, but `y` has 1 value"),
        ("y[N]", {"y": [1, 2], "N": 3}, "`N` is given as 3, but `y` has 2"),
        ("y[N]", {"y": [1, 2], "N": 2.5}, "whole number"),
        ("y[3]", {"y": [1, 2]}, "declared with 3"),
        ("x[N + 1], y[N]", {"x": [1], "y": [1]}, "declared with 2, as `y` has 1"),
        ("x[2 * N]", {"x": [1, 2, 3]}, "does not determine `N`"),
        ("n, y[N]", {"N": 1, "y": [1]}, "no `n`"),
        ("dose[N]", {"doze": [1]}, "did you mean `doze`"),
        ("y", {"y": [1, 2]}, "write `data y[N]`"),
        ("y[N]", {"y": 1}, "single value"),
        ("g[N] in J", {"g": [1, 0], "J": 3}, "g[2] is 0, but `g` must hold integers in 1..3"),
        ("g[N] in J", {"g": [1.5], "J": 3}, "g[1] is 1.5"),
        ("g[N] in J", {"g": ["a"], "J": 3}, "leave `J` out"),
        ('g[N] in J = ["low", "high"]', {"g": ["low", "hihg"]}, "did you mean `high`"),
        ('g[N] in J = ["a"]', {"g": ["a"], "J": 2}, "does not agree"),
        ("g[N] in J, u[J]", {"g": [1, 2], "u": [5, 6]}, "write `u[J] by g`"),
        ("g[N] in J, X[N, J]", {"g": ["a"], "X": [[5]]}, "name its columns"),
        (JOINED, {**HOMES, "u": [1, 2, 3]}, 'two values for county "west": 1 and 3'),
        (JOINED, {**HOMES, "u": [1, 2]}, "table with a `county` column"),
        (JOINED, [HOMES, {"u": [1, 2]}], "no `county` to join it on"),
        (JOINED, [HOMES, {"u": {"west": 1}}], 'no `u` for county "east"'),
        (JOINED, [HOMES, {"u": [1, 2], "county": ["west", None]}], "county[2] is missing"),
        ('X[N, 2] from ["a", "b"]', {"a": [1], "b": [1, 2]}, "columns of one length"),
    ],
)
def test_refusals_name_the_cause(refusal, items, data, cause):
    assert cause in refusal(items, data)


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ("y, y", "declared twice"),
        ("y[f(N)]", "a size is"),
        ("g[N] in 2.5", "a size is"),
        ("g[N], u[J] by g", "not declared `in J`"),
        ("u by g", "first size"),
        ("g[N] in J = [1, 1]", "repeated"),
        ("g[N] in J = [1, 2], h[N] in J = [2, 1]", "stated differently"),
    ],
)
def test_mistakes_in_the_declarations(load, items, cause):
    with pytest.raises(ModelError, match=cause):
        load(items, {})


def test_a_given_size_means_positions(load):
    data = load("g[N] in J, u[J]", {"g": [3, None], "J": 3, "u": [4, 5, 6]})
    assert_array_equal(data.values["g"], [3, nan])
    assert data.labels == {}


def test_labels_are_shared_sorted_and_their_gaps_reported(load, write):
    data = load("home[N] in T, away[M] in T", [{"home": [10, 1]}, write("away\n2\n10.0\n")])
    assert data.labels == {"T": (1, 2, 10)} and not data.unordered
    assert [list(array) for array in data.values.values()] == [[3, 1], [2, 3]]
    assert "no 3 to 9" in data.notes[0]


def test_typed_labels_stay_as_they_are(load):
    assert load("g[N] in J", {"g": ["NA", "10", None]}).labels["J"] == ("10", "NA")
    assert load("g[N] in J", {"g": [2**60 + 1, 2**60, None]}).labels["J"] == (2**60, 2**60 + 1)
    assert '"Bern" and "bern "' in load("g[N] in J", {"g": ["Bern", "bern "]}).notes[0]
    assert "2^53" in load("y[N]", {"y": [2**60 + 1]}).notes[0]


@pytest.mark.parametrize(
    ("items", "column"),
    [
        ('r[N] in K = ["low", "mid", "high"]', ["high", "low", None]),
        ("r[N] in K", pd.Categorical(["high", "low", None], ["low", "mid", "high"])),
        ("r[N] in K", pl.Series(["high", "low", None], dtype=pl.Enum(["low", "mid", "high"]))),
    ],
)
def test_a_stated_order_is_kept_with_its_unused_labels(load, items, column):
    data = load(items, {"r": column})
    assert data.labels == {"K": ("low", "mid", "high")} and not data.unordered
    assert_array_equal(data.values["r"], [3, 1, nan])


def test_categories_that_nobody_ordered_or_that_disagree(load, refusal):
    assert load("r[N] in K", {"r": pd.Categorical(["b", "a"])}).unordered == {"K"}
    assert load("r[N] in K", {"r": pd.Categorical(["B", "a"], ["a", "B"])}).unordered == {"K"}
    up, down = (pd.Categorical(["a"], order, ordered=True) for order in (["a", "b"], ["b", "a"]))
    assert "disagree" in refusal("r[N] in K, s[N] in K", {"r": up, "s": down})


@pytest.mark.parametrize(
    "data",
    [
        {**HOMES, "u": [20, 10, 20]},
        {**HOMES, "u": [None, 10, 20]},
        {**HOMES, "u": {"west": 20, "east": 10}},
        {**HOMES, "u": pd.Series([20, 10], pd.Index(["west", "east"], name="county"))},
        [pd.DataFrame({"County": ["west", "east"], "u": [20, 10]}), HOMES],
        [{**HOMES, "u": [20, 10, 20]}, {"county": ["east"], "u": [10]}],
    ],
)
def test_by_joins_on_labels(load, data):
    values = load(JOINED, data).values
    assert (list(values["u"]), list(values["county"])) == ([10, 20], [2, 1, 2])


@pytest.mark.parametrize("groups", [["c", "a", "b"], ["c", "a", "b", "a"], [3, 1, 2], [30, 10, 20]])
@pytest.mark.parametrize(
    "carrier",
    [
        pd.Series,
        lambda u: pd.Series(u).rename_axis("site"),
        lambda u: pd.Series(u).iloc[::-1],
        lambda u: pd.Series(u.values(), pd.MultiIndex.from_product([["x"], u], names=["state", "g"])),
        lambda u: xr.DataArray(list(u.values()), {"g": list(u)}),
        lambda u: xr.DataArray(list(u.values()), {"site": list(u)}),
        lambda u: xr.DataArray(list(u.values()), {"g": ("row", list(u))}, "row"),
    ],
)
@pytest.mark.parametrize("column", [list, pd.Series])
def test_series_are_joined_by_their_labels(load, groups, carrier, column):
    u = carrier(dict(zip(sorted(set(groups)), [5, 6, 7], strict=True)))
    for data in ({"g": column(groups), "u": u}, [{"g": column(groups)}, {"u": u}]):
        assert load("g[N] in J, u[J] by g", data).values["u"].tolist() == [5, 6, 7]


def test_labelled_matrices_are_joined_by_their_labels(load):
    frame = pd.DataFrame({"p": [1, 2], "q": [3, 4]}, ["a", "b"])
    for matrix in (frame, xr.DataArray(frame)):
        data = load("g[N] in J, W[J, K] by g", {"g": ["b", "a"], "W": matrix})
        assert (data.values["W"].tolist(), data.labels["K"]) == ([[1, 3], [2, 4]], ("p", "q"))


def test_an_index_that_numbers_rows_is_not_taken_for_labels(load, refusal):
    items, frame = "g[N] in J, u[J] by g", pd.DataFrame({"g": [2, 1, 2, 1], "u": [6, 5, 6, 5]})
    for rows in (frame, frame[1:], frame[1:3], frame[::-1], frame.set_axis(list("wxyz"))):
        assert load(items, dict(rows.items())).values["u"].tolist() == [5, 6]
    for rows in (frame, frame[1:]):
        assert load(items, {"g": list(rows.g), "u": rows.u}).values["u"].tolist() == [5, 6]
    assert 'u.rename_axis("g")' in refusal(items, {"g": [2, 0, 1], "u": pd.Series({0: 5, 1: 6, 2: 7})})
    assert 'no `u` for g "a"' in refusal(items, {"g": ["a", "b"], "u": pd.Series({"B": 6, "A": 5})})


def test_series_of_one_size_are_paired_by_their_labels(load, refusal):
    y, s = pd.Series({"a": 1, "b": 2, "c": 3}), pd.Series({"c": 30, "a": 10, "b": 20})
    assert load("y[N], s[N]", {"y": y, "s": s}).values["s"].tolist() == [10, 20, 30]
    assert load("s[K], X[N, K]", {"X": y.to_frame().T, "s": s}).values["s"].tolist() == [10, 20, 30]
    assert "different orders" in refusal("y[N], s[N], x[N]", {"y": y, "s": s, "x": [1, 2, 3]})
    assert "different orders" in refusal("y[N], s[N]", {"y": pd.Series([1, 2]), "s": pd.Series([1, 2])[::-1]})


def test_a_second_table_adds_groups_matrices_and_nested_groups(load, write):
    counties = write("county,a,b,state\nwest,1,2,Y\nnorth,3,4,Y\neast,5,6,X\n")
    data = load(
        'county[N] in J, W[J, K] by county from ["a", "b"], state[J] in S by county', [HOMES, counties]
    )
    assert data.labels == {"J": ("east", "north", "west"), "K": ("a", "b"), "S": ("X", "Y")}
    assert (data.values["W"].tolist(), list(data.values["state"])) == ([[5, 6], [3, 4], [1, 2]], [1, 2, 2])
    assert data.locate("W", (0, 1)) == "W[east, 2] (d.csv, line 4)"


def test_a_frame_is_a_matrix_with_labelled_columns(load):
    design = pd.DataFrame({"Intercept": [1, 1], "age": [30, 40]})
    data = load(
        "X[N, K], Z[N, K], scale[K]", {"X": design, "Z": design[["age", "Intercept"]], "scale": [1, 2]}
    )
    assert data.labels == {"K": ("Intercept", "age")}
    assert data.values["X"].tolist() == data.values["Z"].tolist() == [[1, 30], [1, 40]]
    assert load("X[N, K]", {"X": pd.DataFrame(np.eye(2))}).labels == {}


def test_an_unused_source_is_reported(load):
    assert load("n", ["n=1", "m=2"]).notes == ("the model uses nothing from --data m",)


class TestNewRows:
    ITEMS = f"N, s, x[N], {JOINED}"

    @pytest.fixture
    def options(self, load):
        fitted = load(self.ITEMS, {**HOMES, "s": 5, "x": [7, 8, 9], "u": [20, 10, 20]})
        return {"fitted": fitted, "optional": ["y"]}

    def test_the_fit_lends_what_is_not_given(self, load, options):
        data = load(self.ITEMS, {"county": ["west"], "x": [0]}, **options)
        assert {name: array.tolist() for name, array in data.values.items() if name != "y"} == {
            "N": 1,
            "s": 5,
            "x": [0],
            "county": [2],
            "u": [10, 20],
        }
        assert_array_equal(data.values["y"], [nan], strict=True)

    def test_new_groups_come_last_and_need_their_own_values(self, load, refusal, options):
        new = {"county": ["alp"], "x": [0]}
        data = load(self.ITEMS, {**new, "u": [30]}, **options)
        assert (data.labels["J"], list(data.values["u"])) == (("east", "west", "alp"), [10, 20, 30])
        assert "no value for the new groups" in refusal(self.ITEMS, new, **options)

    def test_old_rows_are_reused_only_in_the_same_shape_and_never_silently(self, load, refusal, options):
        assert "no `x`" in refusal(self.ITEMS, {"county": ["west"]}, **options)
        assert "`x` is not in the new data" in load(self.ITEMS, {"county": ["west"] * 3}, **options).notes[0]

    def test_a_renamed_column_may_come_by_either_name(self, load, write):
        items = 'mass[N] from "Body mass", g[N] in J from "Group"'
        fitted = load(items, {"Body mass": [1, 2], "Group": ["007", "7"]})
        data = load(items, write("mass,g\n5,007\n"), fitted=fitted)
        assert (list(data.values["mass"]), data.labels["J"]) == ([5], ("007", "7"))
        assert load(items, {"mass": [5], "Body mass": [6], "g": ["7"]}, fitted=fitted).values["mass"] == 6

    def test_a_header_is_not_taken_for_the_name_of_another_column(self, load, refusal):
        items = 'a[N] from "b", b[N] from "c"'
        assert '"c"' in refusal(items, {"b": [1]}, fitted=load(items, {"b": [1, 2], "c": [3, 4]}))

    def test_positions_stay_positions(self, load, refusal):
        fitted = load("g[N] in J", {"g": [1], "J": 3})
        assert load("g[N] in J", {"g": [3]}, fitted=fitted).values["g"] == 3
        assert "1..3" in refusal("g[N] in J", {"g": [4]}, fitted=fitted)

    def test_labels_match_however_the_new_file_is_typed(self, load, write):
        fitted = load("g[N] in J", write("g\n7\nA\n"))
        assert load("g[N] in J", write("g\n7\n"), fitted=fitted).labels["J"] == ("7", "A")

    def test_a_design_matrix_follows_the_fitted_columns(self, load, refusal):
        fitted = load("X[N, K]", {"X": pd.DataFrame({"a": [1], "b": [2]})})
        data = load("X[N, K]", {"X": pd.DataFrame({"b": [4], "a": [3]})}, fitted=fitted)
        assert data.values["X"].tolist() == [[3, 4]]
        assert "labels of `K`" in refusal("X[N, K]", {"X": pd.DataFrame({"a": [1], "c": [2]})}, fitted=fitted)
