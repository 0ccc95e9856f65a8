"""Predictions stand beside every column of the new rows, whether or not the model reads it."""

import csv

import numpy as np
import pandas as pd
import pytest

import mhdsl

MODEL = mhdsl.parse("data y[N], x[N]\nb ~ Normal(0, 1)\ny ~ Normal(b * x, 1)")
ROWS = """\
id,name,x,price,mean,version,arm
007,"Ann, B",1,1.50,-3.5,1.1,a
008,=1+1,2,,2,1.10,a
010,Cy,4,2.25,1e3,2,b
011,Di,5,3,0,2,b
"""


def saved(predictions, folder):
    predictions.tidy().save(folder / "table.csv")
    with open(folder / "table.csv") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def test_a_files_other_columns_are_kept_as_written(tmp_path):
    (tmp_path / "new.csv").write_text(ROWS)
    predictions = MODEL.predict(data=tmp_path / "new.csv", draws=20, seed=1)
    table, frame = saved(predictions, tmp_path), predictions.to_pandas()
    assert table["id"] == list(frame["id"]) == ["007", "008", "010", "011"]
    assert table["name"] == ["Ann, B", "'=1+1", "Cy", "Di"]
    assert (table["price"], table["mean_"]) == (["1.50", "", "2.25", "3"], ["-3.5", "2", "1e3", "0"])
    np.testing.assert_array_equal(frame["price"], [1.5, np.nan, 2.25, 3])
    assert list(frame["version"]) == ["1.1", "1.10", "2", "2"]
    figure = predictions.plot("x", by="arm")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["arm = a", "arm = b"]
    assert [line.get_linestyle() for line in figure.axes[0].lines] == ["-", "-"]  # ids are no predictors


def test_a_frames_other_columns_keep_their_values(tmp_path):
    others = {
        "id": [2**60 + 1, 3],
        "ok": [True, False],
        "code": ["12", "13"],
        "day": pd.to_datetime(["2024-01-01", "2024-03-01"]),
    }
    predictions = MODEL.predict(data=pd.DataFrame({"x": [1, 2], **others}), draws=20, seed=1)
    assert all(list(predictions.to_pandas()[name]) == list(values) for name, values in others.items())
    assert saved(predictions, tmp_path)["ok"] == ["True", "False"]


def test_a_mapping_gives_only_what_has_a_value_for_each_row():
    data = {"x": [1, 2], "id": ["a", "b"], "k": 3, "z": [1, 2, 3], "ragged": [[1], [1, 2]]}
    assert list(MODEL.predict(data=data, draws=20, seed=1).tidy())[2:-5] == ["x", "id"]


@pytest.mark.parametrize("rows", ["", "if amount[i] == 0"])
def test_doses_do_not_break_a_curve(rows):
    model = mhdsl.parse(f"""data time[N], amount[N], y[N]
    k ~ LogNormal(-1, 0.1)
    blood'(t) = -k * blood(t)
    blood(0) = 0
    blood(time) += amount
    y[i] ~ Normal(blood(time[i]), 0.1) for i in 1:N {rows}""")
    new = {"time": [0, 1, 2, 3, 4, 5], "amount": [10, 0, 0, 5, 0, 0]}
    (line,) = model.predict(data=new, draws=20, seed=1).plot("time").axes[0].lines
    assert line.get_linestyle() == "-" and list(line.get_xdata()) == ([1, 2, 4, 5] if rows else new["time"])
