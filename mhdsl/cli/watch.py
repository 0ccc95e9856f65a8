"""`--watch`: a command runs again, in the same warm process, whenever one of its inputs is saved."""

from __future__ import annotations

import gc
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import click

import mhdsl
from mhdsl.cli.streams import MISTAKES, Status, tell, tell_mistake

# Times are in seconds. Asking for a file's state works on network drives, where events do not.
POLL_INTERVAL = 0.003
QUIET_PERIOD = 0.008  # a file that has not changed for this long is taken to be written
GRACE_PERIOD = 0.5  # the same for one that is missing or empty, as editors leave it while they save
RUNS_IN_ONE_PROCESS = 100  # llvmlite never frees about 0.2 MB of each compilation, so a new one takes over

REHEARSAL = "data y[N]\nm ~ Normal(0, 1)\ns ~ Gamma(2, 1)\ny ~ Normal(m, s)"
WAITING = "Waiting for the model or its data to be saved. Ctrl-C ends."

watch_option = click.option("--watch", is_flag=True, help="Run again whenever the model or data is saved.")


class Superseded(Exception):
    """An input was saved during a run, whose result is no longer wanted."""


class FileState(NamedTuple):
    size: int
    inode: int
    modified: int


class Inputs:
    """The files that a command reads, and which of them have changed since its latest run began."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        self._states = {path: _state(path) for path in paths}
        self._changed: set[str] = set()

    def _poll(self) -> bool:
        """Whether any changed since the last poll."""
        earlier, self._states = self._states, {path: _state(path) for path in self._states}
        self._changed.update(path for path in earlier if earlier[path] != self._states[path])
        return earlier != self._states

    def require_unchanged(self) -> None:
        if self._poll() or self._changed:
            raise Superseded

    def wait_for_save(self) -> list[str]:
        """The files that changed, once they have stopped changing."""
        quiet_since = time.monotonic()
        while True:
            time.sleep(POLL_INTERVAL)
            if self._poll():
                quiet_since = time.monotonic()
            states = [self._states[path] for path in self._changed]
            period = QUIET_PERIOD if all(state and state.size for state in states) else GRACE_PERIOD
            if self._changed and time.monotonic() - quiet_since >= period:
                saved, self._changed = sorted(self._changed), set()
                return saved


def _state(path: str) -> FileState | None:
    try:
        status = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return None
    return FileState(status.st_size, status.st_ino, status.st_mtime_ns)


def run_once_or_watch(
    run: Callable[[Inputs], Status], watch: bool, model: str, data: Sequence[str]
) -> Status:
    """Only Ctrl-C ends a watch. `run` calls `require_unchanged` before it shows or saves anything."""
    if not watch:
        return run(Inputs())
    from mhdsl.data.files import split_sheet

    inputs = Inputs([model, *(split_sheet(address)[0] for address in data)])
    is_warm, runs = False, 0
    while True:
        with suppress(Superseded):
            if _attempt(run, inputs) == Status.INTERRUPTED:
                return Status.INTERRUPTED
            if not is_warm:
                _warm_up()
                is_warm = True
            gc.collect()  # now, and not in the middle of the next run
            tell(WAITING)
        changed = inputs.wait_for_save()
        tell(f"\n{time.strftime('%X')}  {', '.join(changed)} changed.")
        runs += 1
        if runs >= RUNS_IN_ONE_PROCESS and os.name == "posix":  # Windows cannot replace a process
            words = [word for word in sys.orig_argv[1:] if word != "--resume"]
            os.execv(sys.executable, [sys.executable, *words])


def _attempt(run: Callable[[Inputs], Status], inputs: Inputs) -> Status:
    try:
        return run(inputs)
    except Exception as error:
        inputs.require_unchanged()  # what a half-written file causes is no mistake
        if isinstance(error, MISTAKES):
            tell_mistake(error)
        else:
            tell(traceback.format_exc())
        return Status.MISTAKE


def _warm_up() -> None:
    """The first run may have failed, or come from the cache, without importing the compiler."""
    mhdsl.parse(REHEARSAL, {"y": [1, 2]}).pipeline.compiled  # noqa: B018
    gc.collect()
    gc.freeze()  # later collections pass over the libraries
