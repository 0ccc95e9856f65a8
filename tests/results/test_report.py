import re
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from mhdsl.results.pictures.density import Grid
from mhdsl.results.pictures.panel import ALARM

matplotlib.use("agg")

AWKWARD_LABELS = ("</text><script>alert(1)</script>", '"><img src=x>', r"$\bad{$")


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def page_of(fit, folder, *names):
    fit.report(folder / "report.html", *names)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_page_has_every_section_and_loads_nothing(normal_fit, tmp_path):
    page = Markup(page_of(normal_fit(labels=AWKWARD_LABELS), tmp_path))
    links = [value for name, value in page.attributes if name in ("href", "src")]
    sections = ["verdict", "summary", "predictive-checks", "draws", "pairs", "model", "derivation"]
    assert links == [f"#{section}" for section in sections]
    assert not {"script", "img", "b", "given"} & set(page.tags)
    assert {"math", "mfrac", "svg"} <= set(page.tags)
    assert f"a[{AWKWARD_LABELS[0]}]" in page.text
    assert "log sigma" in page.text


def test_divergences_are_marked_in_pairs(fit_of, noise, tmp_path):
    draws = {f"x{i}": noise() for i in range(8)} | {"tau": noise()}
    diverging = draws["tau"] < -2.5
    pairs = page_of(fit_of(draws, run={"statistics": {"diverging": diverging}}), tmp_path).split(
        'id="pairs"'
    )[1]
    assert ">tau<" in pairs
    outlines = re.findall(f'stroke="{ALARM}"[^>]* d="([^"]*)"', pairs)
    assert [outline.count("M") for outline in outlines] == [diverging.sum()] * 15


def test_a_thousand_parameters_make_a_light_page_that_shows_the_worst(fit_of, noise, tmp_path):
    x = noise(1000, draws=200)
    x[0, :, 776] += 3
    page = page_of(fit_of({"x": x, "s": noise(draws=200)}), tmp_path)
    assert len(page) < 3_000_000
    assert "x[1000]" in page
    assert 'aria-label="Trace draw x[777]"' in page


@pytest.mark.parametrize("draws", [0, 1, 50])
@pytest.mark.filterwarnings("error")
def test_degenerate_draws_are_drawn(fit_of, noise, tmp_path, draws):
    x = noise(draws=draws)
    awkward = {
        "constant": np.zeros_like(x),
        "huge": np.where(x > 0, np.inf, 1e307 * x),
        "narrow": 1e9 + 1e-7 * x,
        "tiny": 1e-320 * x,
        "count": (1e3 * x).astype(int),
        "lost": x * np.nan,
        "empty": noise(0, draws=draws),
    }
    page = page_of(fit_of(awkward), tmp_path)
    assert "not reliable" in page
    assert ("<svg viewBox" in page) == (draws > 0)
    assert not re.search(r' (d|x|y)="[^"]*(nan|inf)', page)


def test_a_density_is_right_up_to_its_bound():
    draws = np.random.default_rng(0).exponential(size=200_000)
    curve = Grid.covering(draws).mark(draws)
    np.testing.assert_allclose(curve.y, np.exp(-curve.x), atol=0.06)


def test_plot_takes_labels_literally(normal_fit):
    figure = normal_fit(labels=AWKWARD_LABELS[2:]).plot("sigma", "a")
    figure.canvas.draw()
    labels = [axes.get_xlabel() for axes in figure.axes]
    pyplot.close(figure)
    assert labels[:6] == ["sigma", "log sigma", "draw", "pooled rank", "lag", f"a[{AWKWARD_LABELS[2]}]"]


MEASURE = """<script>addEventListener("load", () => {
  const box = selector => document.querySelector(selector).getBoundingClientRect();
  document.title = [
    box("mfrac > :first-child").bottom <= box("mfrac > :last-child").top,
    box("#draws svg").width > 150 && box("#draws svg g").width > 100,
    document.documentElement.scrollWidth <= innerWidth,
    performance.getEntriesByType("resource").length,
  ].join();
})</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_chromium_lays_the_page_out(normal_fit, tmp_path):
    page = page_of(normal_fit(labels=AWKWARD_LABELS), tmp_path)
    measured = tmp_path / "measured.html"
    measured.write_text(page.replace("<head>", "<head>" + MEASURE), encoding="utf-8")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-component-update"]
    command = ["chromium", *flags, *offline, f"--user-data-dir={tmp_path / 'profile'}", measured.as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    assert re.search("<title>(.*)</title>", shown)[1] == "true,true,true,0"
