"""Saving a run in progress, as plain arrays.

Warm-up follows from the seed, so a resumed run repeats it and then takes up the saved chains.
"""

from __future__ import annotations

import hashlib
import os
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mhdsl.errors import Error
from mhdsl.sampling.chains import Chains, Draws

FORMAT = 2
SHORTEST_INTERVAL = 2.0  # seconds between writes
TIME_SHARE = 0.05  # the most that writing may take


class Checkpoint:
    def __init__(self, path: Path, resume: bool) -> None:
        self.path = Path(path)
        self.saved = self._read() if resume else {}
        self._header: dict[str, Any] = {}
        self._latest: tuple[Draws, int, Any] | None = None
        self._next_write = 0.0

    def _read(self) -> dict[str, Any]:
        try:
            with np.load(self.path, allow_pickle=False) as file:
                saved = dict(file)
            if int(saved["format"]) == FORMAT and int(str(saved["seed"])) >= 0:
                return saved
        except FileNotFoundError:
            raise Error(f"there is no checkpoint at {self.path} to resume from") from None
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            pass
        raise Error(f"{self.path} is damaged, or is not a checkpoint of this version of mhdsl")

    @property
    def seed(self) -> int | None:
        return int(str(self.saved["seed"])) if self.saved else None

    @property
    def attempt(self) -> int:
        """How many runs before the saved one were given up for their divergences."""
        return int(self.saved.get("attempt", 0))

    def begin(self, seed: int) -> None:
        """Keep the seed, and find out now if the file cannot be written."""
        self._header = {"format": FORMAT, "seed": str(seed)}
        if not self.saved:
            try:
                self._write({})
            except OSError as error:
                raise Error(f"cannot write the checkpoint {self.path}: {error.strerror}") from None
        elif seed != self.seed:
            raise Error(f"the checkpoint {self.path} was made with the seed {self.seed}, not {seed}")

    def take_up(self, chains: Chains, attempt: int, purpose: str) -> Draws | None:
        """After warm-up: the saved draws if there are any, with the chains put where those ended."""
        fingerprint = hashlib.sha256(chains.snapshot().tobytes() + purpose.encode()).hexdigest()
        self._header |= {"attempt": attempt, "fingerprint": fingerprint}
        saved, self.saved, self._latest = self.saved, {}, None
        if "fingerprint" not in saved:
            return None
        if saved["fingerprint"] != fingerprint:
            raise Error(
                f"the checkpoint {self.path} belongs to a different run",
                hint="resume with the same model, data and options, on the same kind of machine",
            )
        chains.restore(saved["state"])
        earlier = Draws(saved["positions"], saved["statistics"], {}, done=saved["positions"].shape[1])
        return chains.room(int(saved["planned"]), int(saved["thin"])).after(earlier)

    def note(self, chains: Chains, draws: Draws) -> None:
        """Called between batches, when every chain has made the same number of draws."""
        self._latest = draws, draws.done, chains.snapshot()
        if time.monotonic() >= self._next_write:
            self.flush()

    def flush(self) -> None:
        if self._latest is not None:
            draws, done, snapshot = self._latest
            made = {"positions": draws.positions[:, :done], "statistics": draws.stored[..., :done]}
            with suppress(OSError):  # a full disk must not end the run; the earlier checkpoint still holds
                self._write(made | {"state": snapshot, "planned": draws.planned, "thin": draws.thin})
            self._latest = None

    def _write(self, arrays: dict[str, Any]) -> None:
        began = time.monotonic()
        partial = self.path.parent / f".{self.path.name}.{os.getpid()}.partial"
        try:
            with partial.open("wb") as file:
                np.savez(file, **self._header, **arrays)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)
            self._next_write = began + max(SHORTEST_INTERVAL, (time.monotonic() - began) / TIME_SHARE)
