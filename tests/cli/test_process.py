"""What shows only in a process of its own: imports, encodings, pipes and signals."""

import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

from mhdsl.questions.files import load_fit

COMMAND = [sys.executable, "-m", "mhdsl"]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    log = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", "numpy sympy rich"),
        ("derive gamma.mh", "numba rich matplotlib"),
        ("check groups.mh --data d.csv", "numba rich matplotlib pandas"),
    ],
)
def test_heavy_libraries_are_not_imported(folder, arguments, unwanted):
    modules = imported_by(*arguments.split())
    assert "click" in modules
    assert not modules & set(unwanted.split())


@pytest.mark.parametrize(
    ("options", "unwanted"),
    [("", "sympy scipy h5py pyarrow.compute"), ("-o out.csv", "sympy scipy"), ("-o out.nc", "xarray")],
)
def test_a_model_that_has_run_before_needs_no_heavy_library(mhdsl, options, unwanted):
    line = "sample groups.mh --data d.csv --seed 1"
    assert mhdsl(line).status == 0
    modules = imported_by(*line.split(), *options.split())
    assert not modules & {"numba", "pandas", "matplotlib", *unwanted.split()}


def test_a_plain_sample_imports_no_other_output(mhdsl):
    line = "sample groups.mh --data d.csv --seed 1"
    assert mhdsl(line).status == 0
    outputs = ["datatree", "netcdf", "writing", "files", "markup", "report", "pictures", "predictions"]
    assert not imported_by(*line.split()) & {f"mhdsl.results.{name}" for name in outputs}


def test_output_is_utf8_in_any_locale(folder):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "LC_ALL": "C", "PYTHONUNBUFFERED": ""}
    shown = subprocess.run([*COMMAND, "derive", "gamma.mh"], capture_output=True, env=environment, check=True)
    assert "θ" in shown.stdout.decode("utf-8")


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("sample gamma.mh --draws 5 -o d.csv", 3)])
def test_a_closed_pipe_costs_nothing(folder, arguments, status):
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run([*COMMAND, *arguments.split()], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert ended.returncode == status
    assert "Broken" not in ended.stderr
    assert ("theta" in (folder / "d.csv").read_text()) == ("-o" in arguments)


def test_ctrl_c_keeps_the_draws_and_the_run_resumes(folder, mhdsl, monkeypatch):
    def press_ctrl_c(stage, done, planned):
        if stage == "Sampling" and done:
            signal.raise_signal(signal.SIGINT)

    line = "sample gamma.mh --kernel rwm --seed 1 --chains 2 --draws 2000 --thin 500 --out"
    checkpoint = folder / "broken.nc.checkpoint"
    with monkeypatch.context() as patch:
        patch.setattr("mhdsl.results.progress.progress_bar", lambda enabled: nullcontext(press_ctrl_c))
        broken = mhdsl(f"{line} broken.nc")
    assert broken.status == 130
    assert "--resume" in broken.err
    partial = load_fit("broken.nc")
    assert 0 < partial.draws < 2000
    assert "partial" in partial.problems[0]

    assert mhdsl(f"{line} broken.nc --resume").status == mhdsl(f"{line} whole.nc").status == 0
    np.testing.assert_array_equal(load_fit("broken.nc")["theta"], load_fit("whole.nc")["theta"])
    assert not checkpoint.exists()
