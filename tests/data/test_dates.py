from datetime import UTC, date, datetime, timedelta, timezone
from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

DAYS = [datetime(2026, 10, 1), datetime(2025, 12, 31), None, datetime(2026, 9, 29), datetime(2024, 2, 29)]
TIMES = [
    day and day + timedelta(hours=hours, minutes=30)
    for day, hours in zip(DAYS, [0, 12, 0, 9, 23], strict=True)
]
DAY_FORMATS = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y",
    "%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%d%b%Y", "%d %B %Y", "%B %d, %Y", "%b. %d %Y", "%a, %d %b %Y",
    "%A, %B %dth, %Y", "%Y-%b-%d", " %Y-%m-%d ", "%m/%d/%y",
]  # fmt: skip
TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p",
    "%d%b%Y:%H:%M:%S", "%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y at %I:%M%p", "%a %b %d %H:%M:%S %Y",
]  # fmt: skip


def assert_holds(load, data, moments):
    """As numbers and as labels."""
    known = sorted(filter(None, moments))
    days = [moment.replace(tzinfo=UTC).timestamp() / 86400 if moment else nan for moment in moments]
    assert_array_equal(load("day[N]", data).values["day"], days)
    found = load("day[N] in T", data)
    assert found.labels["T"] == tuple(str(moment).removesuffix(" 00:00:00") for moment in known)
    assert_array_equal(
        found.values["day"], [known.index(moment) + 1 if moment else nan for moment in moments]
    )
    assert not found.unordered


@pytest.mark.parametrize("spelling", DAY_FORMATS + TIME_FORMATS)
def test_dates_in_text(load, write, spelling):
    moments = DAYS if spelling in DAY_FORMATS else TIMES
    texts = [moment and moment.strftime(spelling) for moment in moments]
    assert_holds(load, {"day": texts}, moments)
    assert_holds(load, {"day": pd.Categorical(texts)}, moments)
    assert_holds(load, write("i,day\n" + "".join(f'1,"{text or "NA"}"\n' for text in texts)), moments)


def saved(path, writer):
    writer(path)
    return path


TYPED = {
    "list": lambda moments, _: {"day": moments},
    "numpy": lambda moments, _: {"day": np.array(moments, "datetime64[ns]")},
    "pandas": lambda moments, _: pd.DataFrame({"day": moments}),
    "index": lambda moments, _: pd.DataFrame({"day": moments}).set_index("day"),
    "objects": lambda moments, _: pd.DataFrame({"day": moments}).astype(object),
    "categories": lambda moments, _: pd.DataFrame({"day": moments}).astype("category"),
    "zone": lambda moments, _: {"day": pd.to_datetime(moments, utc=True).tz_convert("Asia/Tokyo")},
    "backed": lambda moments, _: pd.DataFrame({"day": moments}).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda moments, _: pl.DataFrame({"day": moments}),
    "arrow": lambda moments, _: pa.table({"day": pa.array(moments, pa.timestamp("s"))}),
    "parquet": lambda moments, at: saved(at / "d.parquet", pl.DataFrame({"day": moments}).write_parquet),
    "xlsx": lambda moments, at: saved(at / "d.xlsx", pd.DataFrame({"day": moments}).to_excel),
    "stata": lambda moments, at: saved(at / "d.dta", pd.DataFrame({"day": moments}).to_stata),
}


@pytest.mark.parametrize("moments", [DAYS, TIMES], ids=["days", "times"])
@pytest.mark.parametrize("kind", TYPED)
def test_typed_dates(load, tmp_path, kind, moments):
    assert_holds(load, TYPED[kind](moments, tmp_path), moments)


@pytest.mark.parametrize("column", [list, pl.Series, pa.array, lambda days: np.array(days, "datetime64[D]")])
def test_typed_dates_with_no_time(load, column):
    assert_holds(load, {"day": column([day and day.date() for day in DAYS])}, DAYS)


def test_times_with_a_zone_are_in_utc(load, write):
    zones = [timezone(timedelta(hours=hours)) for hours in (2, -5.5, 0, 1, 13)]
    local = [t and t.replace(tzinfo=UTC).astimezone(zone) for t, zone in zip(TIMES, zones, strict=True)]
    assert_holds(load, {"day": local}, TIMES)
    assert_holds(load, write("i,day\n" + "".join(f"1,{t.isoformat() if t else ''}\n" for t in local)), TIMES)


@pytest.mark.parametrize(
    ("later", "earlier", "first_day"),
    [
        ("2026-01", "2025-12", date(2025, 12, 1)),
        ("Apr 2026", "September 2025", date(2025, 9, 1)),
        ("10/2026", "9/2026", date(2026, 9, 1)),
        ("2026M10", "2026M9", date(2026, 9, 1)),
        ("Q1 2026", "Q4 2025", date(2025, 10, 1)),
        ("2026-W10", "2026-W9", date(2026, 2, 23)),
        (pd.Period("2026Q1"), pd.Period("2025Q3"), date(2025, 7, 1)),
    ],
)
def test_months_quarters_and_weeks(load, later, earlier, first_day):
    data = load("t[N] in T, x[N]", {"t": pd.Series([later, earlier]), "x": [later, earlier]})
    assert data.labels["T"] == (str(earlier), str(later)) and not data.unordered
    assert data.values["x"][1] == (first_day - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("items", "cells", "cause"),
    [
        ("day[N]", "01/02/2026 03/02/2026", 'line 2) is "01/02/2026", and no date in the column shows'),
        ("day[N] in T", "1.1.2026 1.2.2026", "whether the day or the month is first"),
        ("day[N] in T", "13/01/2026 01/13/2026", 'line 3) is "01/13/2026", but "13/01/2026" has the day'),
        ("day[N]", "26/09/29 26/09/30 26/10/01", "may start with its year"),
        (
            "day[N]",
            "2026-01-01T10:00+02:00 2026-01-01T11:00",
            'line 3) is "2026-01-01T11:00", which has no time zone',
        ),
        ("day[N] in 3", "2026-02-27", "line 2) is a date: `day` must hold integers in 1..3"),
        ("day[N]", "2026-02-27 2026-02-30", 'line 3) is "2026-02-30", which is not a date'),
        ("day[N]", "13/01/2026 1/2/2026 soon", 'line 4) is "soon", which is not a date'),
    ],
)
def test_refusals_name_the_cause(refusal, write, items, cells, cause):
    assert cause in refusal(items, write("day\n" + "\n".join(cells.split())))


@pytest.mark.parametrize("labels", [("1.2.10", "1.2.9"), ("2026-01-02", "baseline"), ("2018-19", "2019-20")])
def test_other_text_keeps_its_spelling_and_has_no_order(load, labels):
    data = load("g[N] in J", {"g": labels})
    assert (data.labels["J"], data.unordered) == (labels, {"J"})


def test_stated_labels_are_matched_as_written_or_as_dates(load):
    data = {"day": ["1/2/2026", "1/3/2026"]}
    assert load('day[N] in T = ["1/3/2026", "1/2/2026"]', data).values["day"].tolist() == [2, 1]
    assert load('day[N] in T = ["2026-01-02", "2026-01-03"]', {"day": ["3 Jan 2026"]}).values["day"] == 2


def test_tables_share_dates_however_each_spells_them(load, write):
    rain = pd.DataFrame({"day": pd.to_datetime(["2026-10-01", "2026-09-30"]), "rain": [7, 5]})
    data = load("y[N], day[N] in T, rain[T] by day", [write("day,y\n9/30/2026,1\n10/1/2026,2\n"), rain])
    assert data.values["rain"].tolist() == [5, 7]


def test_dates_that_a_spreadsheet_half_converted_are_refused(refusal):
    assert "swapped" in refusal("day[N]", {"day": [datetime(2026, 12, 1), "13/01/2026"]})


def test_a_date_on_the_command_line(load):
    assert load("start", "start=1970-01-03").values["start"] == 2


def test_headers_that_are_dates_match_their_labels(load):
    data = {"day": ["9/30/2026", "10/1/2026"], "X": pd.DataFrame({"10/1/2026": [2], "9/30/2026": [1]})}
    assert load("day[N] in T, X[M, T]", data).values["X"].tolist() == [[1, 2]]
