"""A file that cannot be written costs neither the old file nor the draws."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from mhdsl.questions.files import load_fit

resource = pytest.importorskip("resource")

SAMPLE = "sample groups.mh --data d.csv --seed 1"


@contextmanager
def files_limited_to(size):
    """Writes fail part of the way through, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".checkpoint"}


@pytest.mark.parametrize(
    "line",
    [
        f"{SAMPLE} --out fit.nc",
        f"{SAMPLE} --out draws.csv",
        "report fit.nc --out fit.html",
        "predict groups.mh --fit fit.nc --seed 1 --out y.csv",
        "export groups.mh --data d.csv --out density.py",
        "calibrate gamma.mh --runs 10 --seed 1 --out ranks.png",
        "calibrate gamma.mh --runs 10 --seed 1 --out ranks.html",
    ],
    ids=lambda line: line.split()[-1],
)
def test_a_full_disk_changes_no_file(mhdsl, folder, line):
    name = line.split()[-1]
    assert mhdsl(f"{SAMPLE} --out fit.nc").status == mhdsl(line).status == 0
    before = files_in(folder)
    with files_limited_to(len(before[name]) * 9 // 10):
        outcome = mhdsl(line)
    assert outcome.status == 2
    assert f"error: cannot write {name}: File too large" in outcome.err
    assert files_in(folder) == before


@pytest.mark.parametrize("share", [0.5, 0.002], ids=["room for the checkpoint", "room for its seed alone"])
def test_the_draws_outlast_a_full_disk(mhdsl, folder, share):
    whole = mhdsl(f"{SAMPLE} --out whole.nc")
    with files_limited_to(int(share * (folder / "whole.nc").stat().st_size)):
        failed = mhdsl(f"{SAMPLE} --out fit.nc")
    assert failed.out == whole.out
    assert "--resume" in failed.err
    assert mhdsl(f"{SAMPLE} --out fit.nc --resume").status == 0
    np.testing.assert_array_equal(load_fit("fit.nc")["a"], load_fit("whole.nc")["a"])


def test_a_file_that_cannot_be_replaced_gets_a_neighbour(mhdsl, folder, monkeypatch):
    replace = Path.replace

    def refuse(source, target):
        if Path(target).name == "fit.nc":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return replace(source, target)

    for name in ("fit.nc", "fit-1.nc"):
        (folder / name).write_text("old")
    before = files_in(folder)
    monkeypatch.setattr(Path, "replace", refuse)
    outcome = mhdsl(f"{SAMPLE} --out fit.nc")
    assert outcome.status == 2
    assert "fit-2.nc" in outcome.err
    assert mhdsl("summary fit-2.nc").out == outcome.out
    (folder / "fit-2.nc").unlink()
    assert files_in(folder) == before


def test_a_private_file_stays_private(mhdsl, folder):
    (folder / "draws.csv").touch(0o600)
    assert mhdsl(f"{SAMPLE} --out draws.csv").status == 0
    assert (folder / "draws.csv").stat().st_mode & 0o777 == 0o600


def test_standard_output_on_a_full_disk(mhdsl, monkeypatch):
    def write(text):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout.write", write)
        outcome = mhdsl(f"{SAMPLE} --out fit.nc")
    assert outcome.status == 2
    assert "error: cannot write to standard output: No space" in outcome.err
    assert load_fit("fit.nc").ok
