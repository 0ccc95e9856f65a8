"""`--watch`, in a process of its own, while the files are saved as editors save them."""

import signal
import subprocess
import sys
import threading

import pandas
import pytest

from mhdsl.cli import watch
from mhdsl.cli.streams import Status
from mhdsl.questions.files import load_fit

MODEL = "data y[N]\n{0} ~ Normal(0, 100)\ny ~ Normal({0}, 0.01)\n"


class Watcher:
    def __init__(self, line, program=("-m", "mhdsl")):
        command = [sys.executable, *program, *line.split(), "--watch"]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
        )

    def until(self, words):
        """What is printed from now until a line with these words."""
        printed = ""
        for line in self.process.stdout:
            printed += line
            if words in line:
                return printed
        pytest.fail(f"it ended, with {printed}")

    def run(self):
        return self.until(watch.WAITING)

    def ctrl_c(self):
        self.process.send_signal(signal.SIGINT)
        printed = self.process.stdout.read()
        assert (self.process.wait(), "Traceback" in printed) == (130, False)
        return printed


@pytest.fixture
def watcher(folder):
    (folder / "m.mh").write_text(MODEL.format("first"))
    (folder / "y.csv").write_text("y\n1\n3\n")
    started = []

    def start(*arguments):
        started.append(Watcher(*arguments))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.communicate()


def save_by_renaming(path, text):
    path.with_suffix(".swap").write_text(text)
    path.with_suffix(".swap").replace(path)


def test_sample_follows_the_model_and_the_data(watcher, folder):
    model, data = folder / "m.mh", folder / "y.csv"
    sampling = watcher("sample m.mh --data y.csv --seed 1 --out fit.nc")
    assert "first" in sampling.run()

    model.write_text(MODEL.format("other"))  # of the same size
    assert "other" in sampling.run()
    assert load_fit("fit.nc")["other"].mean() == pytest.approx(2, abs=0.01)

    for path, text, words in [(model, "x ~ Normal(0, 1", "m.mh:1:11"), (data, "y\n1\nabc\n", "abc")]:
        good, saved = path.read_text(), (folder / "fit.nc").read_bytes()
        save_by_renaming(path, text)
        assert words in sampling.run().partition("error: ")[2]
        assert (folder / "fit.nc").read_bytes() == saved
        save_by_renaming(path, good)
        assert "Saved" in sampling.run()

    save_by_renaming(data, "y\n5\n7\n")
    assert "y.csv changed" in sampling.run()
    assert load_fit("fit.nc")["other"].mean() == pytest.approx(6, abs=0.01)
    sampling.ctrl_c()
    assert not [*folder.glob(".*"), *folder.glob("*.checkpoint")]


def test_derive_outlasts_a_missing_file(watcher, folder):
    deriving = watcher("derive absent.mh")
    assert "error: cannot read" in deriving.run()
    for name in ("kappa", "omega"):
        save_by_renaming(folder / "absent.mh", f"{name} ~ Gamma(3, 2)")
        assert f"{name} ~ Gamma(shape=3, rate=2)" in deriving.run()
        (folder / "absent.mh").unlink()
        assert "error: cannot read" in deriving.run()
    deriving.ctrl_c()


def test_a_named_sheet_is_watched(watcher, folder):
    def save(*values):
        pandas.DataFrame({"y": values}).to_excel(folder / "new.xlsx", sheet_name="Wave", index=False)
        (folder / "new.xlsx").replace(folder / "book.xlsx")

    save(1, 3)
    sampling = watcher("sample m.mh --data book.xlsx:Wave --seed 1 --out fit.nc")
    sampling.run()
    save(5, 7)
    sampling.run()
    assert load_fit("fit.nc")["first"].mean() == pytest.approx(6, abs=0.01)


def test_a_new_process_takes_over_so_that_memory_stays_bounded(watcher, folder):
    program = "from mhdsl.cli import run, watch; watch.RUNS_IN_ONE_PROCESS = 2; print('new process'); run()"
    deriving = watcher("derive gamma.mh", ["-c", program])
    deriving.run()
    for shape, is_new in [(4, False), (5, True), (6, False)]:
        save_by_renaming(folder / "gamma.mh", f"x ~ Gamma({shape}, 2)")
        printed = deriving.run()
        assert (f"shape={shape}" in printed, "new process" in printed) == (True, is_new)
    deriving.ctrl_c()


def test_a_save_ends_a_run_that_would_take_days(watcher, folder):
    sampling = watcher("sample m.mh --data y.csv --kernel rwm --draws 1000000 --thin 100000 --out d.nc")
    while not (folder / "d.nc.checkpoint").exists():
        assert sampling.process.poll() is None
        threading.Event().wait(0.05)
    save_by_renaming(folder / "m.mh", "x ~ Nonesuch(1)")
    assert "Nonesuch" in sampling.run()
    assert not list(folder.glob("d.nc*"))


@pytest.mark.parametrize("interim", [None, ""])
def test_a_file_that_is_briefly_missing_or_empty_is_waited_for(tmp_path, monkeypatch, interim):
    monkeypatch.setattr(watch, "GRACE_PERIOD", 1e9)
    path = tmp_path / "m.mh"
    path.write_text("old")
    inputs = watch.Inputs([str(path), "n=10"])
    path.unlink()
    if interim is not None:
        path.write_text(interim)
    threading.Timer(0.1, save_by_renaming, [path, "new"]).start()
    assert inputs.wait_for_save() == [str(path)]
    assert path.read_text() == "new"


def test_neither_a_half_written_file_nor_a_fault_of_ours_ends_it(tmp_path, monkeypatch, capsys):
    path, read = tmp_path / "m.mh", []
    path.write_text("half")
    monkeypatch.setattr(watch, "_warm_up", lambda: path.write_text("the last"))

    def run(inputs):
        read.append(path.read_text())
        if read[-1] == "half":
            path.write_text("whole")
            raise OSError("unseen")
        if read[-1] == "whole":
            raise ZeroDivisionError("shown")
        return Status.INTERRUPTED

    assert watch.run_once_or_watch(run, True, str(path), ()) == Status.INTERRUPTED
    assert read == ["half", "whole", "the last"]
    told = capsys.readouterr().err
    assert ("shown" in told, "unseen" in told) == (True, False)
