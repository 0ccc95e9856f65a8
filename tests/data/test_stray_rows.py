"""Summaries, notes and comments among the rows, and other sheets beside them."""

import zipfile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from mhdsl.errors import DataError

ROWS = "a,1,0.5 / b,2,0.25 / c,6,2"  # y has the sum 9, the mean 3 and the sd 2.6458


def typed(cell):
    try:
        return float(cell)
    except ValueError:
        return cell or None


@pytest.fixture
def workbook(write):
    def save(sheets, hidden=()):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows.split(" / "):
                sheet.append([typed(cell) for cell in row.split(",")])
        book.save("d.xlsx")
        return "d.xlsx"

    return save


@pytest.fixture(params=["csv", "xlsx"])
def table(request, write, workbook):
    """Saves rows, which are written between slashes."""
    return lambda rows: write(rows.replace(" / ", "\n")) if request.param == "csv" else workbook({"S": rows})


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        (f"{ROWS} / Total,9,2.75", "5"),
        (f"{ROWS} / GRAND TOTAL:,9,", "5"),
        (f"{ROWS} / Total,9,2.75 / Mean,3,0.92", "5, 6"),
        (f"{ROWS} / Average,3,0.917", "5"),
        (f"{ROWS} /  / Mean,3,0.92 / SD,2.65,0.95 / N,3,3 / Max,6,2", "6, 7, 8, 9"),
        (f"{ROWS} /  / Median,2,0.5", "6"),
        (f"{ROWS} / ,9,2.75", "5"),
        (f"{ROWS} / ,9,2.75 / ,3,0.92", "5, 6"),
        (f"{ROWS} / Total,9,2.75 / Source: a survey,,", "6"),
        (f"{ROWS} / Total,9,2.75 /  / Provisional,,", "5"),
        (f"Total,9,2.75 / {ROWS}", "2"),
        ("a,1,0.5 / b,2,0.25 / Total,3,0.75 / c,6,2", "4"),
        ("a,1,0.5 / b,2,0.25 / North Total,3,0.75 / c,6,2 / South Total,6,2 / Grand Total,9,2.75", "4, 6, 7"),
        ("a,1,0.5 / b,2,0.25 / ,3,0.75 / c,6,2", "4"),
        ("a,1,0.5 / b,2,0.25 / Average,1.5,0.375 / c,6,2", "4"),
        ("a,1,0.5 / # b,99,0 / b,2,0.25 / c,6,2", "3"),
        ("a,1,0.5 / #b / b,2,0.25 / // b,99,0 / c,6,2", "3, 5"),
        ("a,1,0.5 / Note: moved,2020, / b,2,0.25 / * estimated,, / c,6,2", "3, 5"),
        (f"{ROWS} / Figures for the last year are provisional,,", "5"),
    ],
)
@pytest.mark.parametrize("items", ["y[N], x[N]", "g[N] in J, y[N], x[N]"])
def test_stray_rows_are_skipped_and_reported(load, table, items, rows, lines):
    data = load(items, table(f"g,y,x / {rows}"))
    assert data.values["y"].tolist() == [1, 2, 6]
    assert any(note.endswith(f" {lines})") for note in data.notes)


@pytest.mark.parametrize(
    "rows",
    [
        "year,y / 2024,1 / 2025,2 / 2026,6 / Total,9",
        "year,y / 2024,1 / #2024,99 / 2025,2 / 2026,6",
        "y,g / 1,a / 2,b / 6,c / 9,Total",
        "id,site,g,y / 0,x,a,1 / 1,x,b,2 / 2,x,c,6 / 3,x,Total,9",
        "day,y / 2026-01-01,1 / 2026-01-02,2 / 2026-01-03,6 / ,9",
        "y / 1 / 2 / 6 /  / 9",
    ],
)
def test_wherever_the_label_is(load, table, rows):
    assert load("y[N]", table(rows)).values["y"].tolist() == [1, 2, 6]


def test_each_group_may_have_its_own_summaries(load, table):
    rows = "a,1 / a,2 / Mean,1.5 / SD,0.71 / N,2 / b,4 / b,9 / Mean,6.5 / SD,3.54 / N,2"
    assert load("y[N]", table(f"g,y / {rows}")).values["y"].tolist() == [1, 2, 4, 9]


@pytest.mark.parametrize(
    "rows",
    [
        "NY,1 / CA,2 / SD,7",
        "NY,1 / CA,3 / WA,6 / SD,3 / TX,4",
        "Ann,1 / Bo,5 / Max,3 / Min,2 / Cy,4",
        "Ann,1 / Bo,0 / Cy,1 / Max,1 / Di,0 / Ed,1",
        "Poor,0 / Average,1 / Good,1 / Good,1 / Average,0 / Poor,0 / Good,1",
        "None,1 / Some,3 / All,7",
        "BP,1 / Shell,2 / Total,7 / Eni,4",
        "Poor,1 / Good,5 / Average,4 / Poor,2 / Good,3 / Average,1",
        "mean,1 / sd,2 / mean,4 / sd,3",
        "HDL,1 / LDL,2 / Total cholesterol,4",
        "#1,1 / #2,2 / control,3",
        "a,1 / b,2 / c,3",
        "a,1 / b,2 /  / c,3",
        "a,1 / b,2 / c,6 / ,4",
        "a,1 / b,2 / New Zealand,",
    ],
)
def test_rows_that_only_look_stray_are_kept(load, table, rows):
    expected = [float(row.split(",")[1] or "nan") for row in rows.split(" / ") if row]
    assert_array_equal(load("g[N] in J, y[N]", table(f"g,y / {rows}")).values["y"], expected)


@pytest.mark.parametrize(
    "rows",
    [
        "g,y / N,0 / Y,1 / N,2 / N,3 / Y,4 / N,5",
        "g,y / NY,1 / NY,2 /  / SD,1 / SD,2 / SD,7",
        "g,y / Ann,1 / Ann,2 / Max,2 / Max,1 / Max,2",
        "note,y / new,0 / new,0 / ,0 / ,0 / ,0 / ,0 / ,1",
        "x,y / 1,0 / 1,0 / 1,0 /  / 2,0 / 2,0 / 2,0 / 2,1",
    ],
)
def test_groups_that_only_look_stray_are_kept(load, table, rows):
    assert load("y[N]", table(rows)).values["y"].tolist() == [
        int(row[-1]) for row in rows.split(" / ")[1:] if row
    ]


def test_a_real_row_with_a_summary_word_counts_in_the_total(load, table):
    assert load("y[N]", table("g,y / NY,1 / CA,2 / SD,7 / Total,10")).values["y"].tolist() == [1, 2, 7]


def test_a_stated_label_is_always_an_observation(load, table):
    data = load('g[N] in J = ["a", "# b", "Total"], y[N]', table("g,y / a,1 / # b,2 / Total,3"))
    assert data.values["y"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,1 / b,2 / Total,4", '4, looks like a row of totals or another summary: it has "Total"'),
        ("a,1 / b,2 / Total,4 / Source: a survey,", '"Total"'),
        ("Poor,1 / Good,5 / Average,3", '"Average"'),
        ("a,1 / b,5 / ,3", "it has no label"),
        ("a,1 / b,2 / c,3 / d,4 / e,5 / Yhteensä,15", "7, looks like a row of totals"),
        ("a,1 / b,5 / Max,5 / c,2", '4, looks like a row of totals or another summary: it has "Max"'),
        ("a,1 / b,5 / c,2 / Median,2 / d,7", '"Median"'),
        ("a,1.2 / b,3.4 / North Total,4.7 / c,2.0 / d,5.1 / South Total,7.0", '"North Total"'),  # rounded
        ("a,21 / b,25 / Average,24 / c,26", '"Average"'),
        ("a,1 / b,2 / c,3 / d,4 / e,9 / Overall,2.2", '"Overall"'),  # weighted
        ("a,1 / b,2 / c,3 / d,4 / e,9 / Durchschnitt,3.8", "the sum or the mean of the rows above"),
        ("Male,10 / Male,11 / Female,12 / Female,15 / Total,22 / Total,26", "6, looks like a row of totals"),
        ("a,1 / #b,99 / b,2", '3, starts with "#b"'),
    ],
)
def test_doubtful_rows_are_refused(refusal, table, rows, cause):
    assert cause in refusal("y[N]", table(f"g,y / {rows}"))


@pytest.mark.parametrize("seed", range(30))
def test_a_row_is_never_lost_or_gained_in_silence(load, write, seed):
    rng = np.random.default_rng(seed)
    y = rng.gamma(2, 10, rng.integers(8, 40)).round(rng.integers(3))
    labels = [*rng.choice(["a", "b", "c", "SD", "Max", "Average", "N"], len(y) - 1), "z"]
    rows = [f"{label},{value}" for label, value in zip(labels, y, strict=True)]
    summaries = [f"Total,{y.sum():.2f}", f"Mean,{y.mean():.3f}", f"Std. Dev.,{y.std(ddof=1):.3f}"]
    rows += [""] * rng.integers(2) + list(rng.permutation(summaries)[: rng.integers(4)])
    assert_array_equal(load("y[N]", write("\n".join(["g,y", *rows]))).values["y"], y)


@pytest.mark.parametrize("word", ["Total", "Mean", "Average", "Median", "Max"])
@pytest.mark.parametrize("seed", range(6))
def test_a_summary_anywhere_is_skipped_or_refused(load, write, word, seed):
    """Published tables summarise values that they then round, and sorting a sheet moves its summaries."""
    rng = np.random.default_rng(seed)
    exact, digits, place = rng.gamma(2, 50, 20), seed % 3, rng.integers(5, 15)
    y, statistic = (
        exact.round(digits),
        {"Total": np.sum, "Median": np.median, "Max": np.max}.get(word, np.mean),
    )
    for summarised in exact[:place], exact[place:], exact:
        rows = [f"site {index},{value}" for index, value in enumerate(y)]
        rows.insert(place, f"{word},{statistic(summarised):.{digits}f}")
        try:
            assert_array_equal(load("y[N]", write("\n".join(["g,y", *rows]))).values["y"], y)
        except DataError as error:
            assert f"line {place + 2}, looks like a row of totals" in error.message


def test_a_formula_marks_a_sum_that_has_no_other_sign(load, workbook):
    assert load("y[N]", workbook({"S": "y / 1 / 2 / 3"})).values["y"].tolist() == [1, 2, 3]
    # openpyxl saves a formula or its value; spreadsheets save both.
    with zipfile.ZipFile("d.xlsx") as plain, zipfile.ZipFile("sum.xlsx", "w") as computed:
        for name in plain.namelist():
            computed.writestr(name, plain.read(name).replace(b"<v>3</v>", b"<f>SUM(A2:A3)</f><v>3</v>"))
    assert load("y[N]", "sum.xlsx").values["y"].tolist() == [1, 2]


DATA = "g,y,x / a,1,0 / b,2,0 / a,6,1"
OTHER_SHEETS = {
    "Variables": "name,meaning / g,the group / y,the response / x,a dose",
    "Units": "g,y,x / the group,mg per litre,hours",
    "Sheet2": "g,Average of y / a,3.5 / b,2 / Grand Total,3",
    "Pivot": "g,y / a,3.5 / b,2",
    "Old": "g,y,x / a,100,0",
    "Empty": "",
}


@pytest.mark.parametrize("other", OTHER_SHEETS)
@pytest.mark.parametrize("items", ["y[N]", "g[N] in J, y[N]"])
def test_other_sheets_are_passed_over(load, workbook, items, other):
    data = load(items, workbook({other: OTHER_SHEETS[other], "Survey": DATA}, hidden=["Old"]))
    assert data.values["y"].tolist() == [1, 2, 6]
    assert other == "Empty" or data.notes == (f'd.xlsx: read the sheet "Survey", and passed over "{other}"',)


def test_a_hidden_sheet_may_supply_what_no_other_has(load, workbook):
    path = workbook({"Survey": DATA, "Groups": "g,u / b,20 / a,10"}, hidden=["Groups"])
    assert load("y[N], g[N] in J, u[J] by g", path).values["u"].tolist() == [10, 20]


def test_a_sheet_can_be_named(load, refusal, workbook):
    path = workbook({"Wave 1": DATA, "Wave 2": "y / 8 / 9", "Old": "y / 5"}, hidden=["Old"])
    assert "as in `d.xlsx:Wave 1`" in refusal("y[N]", path)
    assert load("y[N]", "d.xlsx:Wave 2").locate("y", (1,)) == "y[2] (d.xlsx, sheet Wave 2, row 3)"
    assert load("y[N]", "d.xlsx:old").values["y"] == 5
    assert 'no sheet "Wave 3"; it has "Wave 1", "Wave 2", "Old"' in refusal("y[N]", "d.xlsx:Wave 3")
