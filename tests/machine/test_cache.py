import os
import subprocess
import sys

import numpy as np
import pytest

import mhdsl
from mhdsl.machine import store

TEXT = "data y[N]\nm ~ Normal(0, 10)\ny ~ Cauchy(m, 1)"
SCRIPT = f"""
import sys, mhdsl
fit = mhdsl.parse({TEXT!r}, {{"y": [1.25, 2.5]}}).sample(seed=1, progress=False)
str(fit)
print(fit["m"].sum(), *sorted({{"numba", "scipy", "sympy"}} & sys.modules.keys()))
"""


def start(cache):
    environment = os.environ | {"MHDSL_CACHE_DIR": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    total, *imported = process.communicate()[0].split()
    assert process.returncode == 0
    return total, imported


def test_processes_share_a_cache_and_survive_its_damage(tmp_path):
    first, second = map(finish, [start(tmp_path), start(tmp_path)])
    assert first[0] == second[0]
    assert finish(start(tmp_path)) == (first[0], [])
    for path in tmp_path.iterdir():
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    total, imported = finish(start(tmp_path))
    assert total == first[0]
    assert imported == ["sympy"]


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MHDSL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert mhdsl.parse("x ~ Exponential(1)").log_density([0]) == pytest.approx(-1)


def test_other_data_is_another_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("MHDSL_CACHE_DIR", str(tmp_path))
    near, far = (mhdsl.parse(TEXT, {"y": [1.2345, y]}).log_density([0]) for y in (1.0, 3.0))
    assert near - far == pytest.approx(np.log(5))
    assert mhdsl.parse(TEXT, {"y": [1.2345, 3.0]}).cached is not None


def test_a_full_folder_loses_its_oldest_entries_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 1 << 20)
    (tmp_path / "notes.txt").touch()
    entries = [store.Entry(tmp_path, str(number)) for number in range(20)]
    for number, entry in enumerate(entries):
        entry.write(number)
        os.utime(entry.path, (number, number))
    assert (entries[0].read(), entries[-1].read()) == (None, 19)
    assert (tmp_path / "notes.txt").exists()
