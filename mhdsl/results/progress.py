"""A progress bar on standard error, in a terminal or a notebook."""

from __future__ import annotations

import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from mhdsl.sampling.run import COMPILING, Progress

if TYPE_CHECKING:
    import rich.progress

PATIENCE = 0.3  # seconds; quicker work shows no bar
REDRAW_INTERVAL = 0.1
RECENT = 100  # redraws, whose pace gives the time left


@contextmanager
def progress_bar(enabled: bool | Progress = True) -> Iterator[Progress]:
    """A callback that draws a bar if someone is watching, and erases it at the end; or the one given."""
    if callable(enabled):
        yield enabled
    elif not enabled:
        yield lambda stage, done, planned: None
    elif _in_notebook() or (sys.stderr is not None and sys.stderr.isatty()):
        with closing(_Bar()) as bar:
            yield bar.update
    else:
        yield _announce_compiling


def _announce_compiling(stage: str, done: int, planned: int) -> None:
    """The one long wait that is worth a line even in a log."""
    if stage == COMPILING and sys.stderr is not None:
        with suppress(OSError):
            print(f"{stage}...", file=sys.stderr, flush=True)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Pace:
    """The time left in a stage, at the pace of its latest steps."""

    def __init__(self) -> None:
        self._stage = ""
        self._seen: deque[tuple[float, int]] = deque(maxlen=RECENT)

    def time_left(self, now: float, stage: str, done: int, planned: int) -> str:
        if stage != self._stage or done < self._seen[-1][1]:  # it has begun again, or its draws were thinned
            self._stage = stage
            self._seen.clear()
        self._seen.append((now, done))
        then, before = self._seen[0]
        if not before < done < planned:
            return ""
        minutes, seconds = divmod(math.ceil((planned - done) * (now - then) / (done - before)), 60)
        return f"{minutes}:{seconds:02} left"


class _Bar:
    def __init__(self) -> None:
        self._next_redraw = time.monotonic() + PATIENCE
        self._display: rich.progress.Progress | None = None
        self._width = 0  # of the longest line written to a notebook
        self._pace = _Pace()

    def update(self, stage: str, done: int, planned: int) -> None:
        now = time.monotonic()
        _announce_compiling(stage, done, planned)
        if stage == COMPILING or now < self._next_redraw:
            return
        self._next_redraw = now + REDRAW_INTERVAL
        draw = self._draw_plain if _in_notebook() else self._draw_rich
        draw(stage, done, planned, self._pace.time_left(now, stage, done, planned))

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()
        if self._width:
            print("\r" + " " * self._width, end="\r", file=sys.stderr, flush=True)

    def _draw_plain(self, stage: str, done: int, planned: int, left: str) -> None:
        """Every notebook honours a carriage return, whereas Rich would need ipywidgets."""
        filled = 30 * min(done, planned) // max(planned, 1)
        line = f"{stage} {'█' * filled:░<30} {done:,}/{planned:,} {left}".rstrip()
        self._width = max(self._width, len(line))
        print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)

    def _draw_rich(self, stage: str, done: int, planned: int, left: str) -> None:
        if self._display is None:
            from rich import console, progress

            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TextColumn("{task.fields[left]}"),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._display.add_task(stage, left=left)
            self._display.start()
        task = self._display.task_ids[0]
        self._display.update(
            task, description=stage, completed=done, total=planned or None, left=left, refresh=True
        )
