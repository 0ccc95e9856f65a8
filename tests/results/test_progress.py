import io
import sys

import pytest

from mhdsl.results import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def drawn_on(stream, monkeypatch, patience=0.0, enabled=True):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar(enabled) as update:
        update("warm-up", 30, 200)
    return stream.getvalue()


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    text = drawn_on(Terminal(), monkeypatch)
    assert "warm-up" in text
    assert "30/200" in text
    assert text.rfind("\x1b[?25h") > text.rfind("\x1b[?25l")


def test_a_notebook_gets_a_plain_bar(monkeypatch):
    monkeypatch.setattr(progress, "_in_notebook", lambda: True)
    assert drawn_on(io.StringIO(), monkeypatch).startswith("\rwarm-up ████░")


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_compiling_is_announced_at_once(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress.progress_bar() as update:
        update(progress.COMPILING, 0, 0)
        assert sys.stderr.getvalue() == progress.COMPILING + "...\n"


@pytest.mark.parametrize(
    ("stream", "options"), [(io.StringIO, {}), (Terminal, {"patience": 1e9}), (Terminal, {"enabled": False})]
)
def test_otherwise_nothing_is_written(monkeypatch, stream, options):
    assert drawn_on(stream(), monkeypatch, **options) == ""


def test_the_bar_tells_the_time_left_at_the_pace_of_its_stage(monkeypatch):
    monkeypatch.setattr(progress, "_in_notebook", lambda: True)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 1, 50, 60]).__next__)
    with progress.progress_bar() as update:
        for step in ("Warm-up", 90, 100), ("Sampling", 100, 1000), ("Sampling", 200, 1000):
            update(*step)
    lines = [line.rstrip() for line in sys.stderr.getvalue().split("\r")]
    assert lines[2].endswith("100/1,000")
    assert lines[3].endswith("200/1,000 1:20 left")
