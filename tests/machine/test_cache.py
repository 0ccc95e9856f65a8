import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import mhdsl
from mhdsl.machine import store
from mhdsl.machine.building import c_module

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


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_only_its_owner_can_read_an_entry(tmp_path):
    entry, before = store.Entry(tmp_path / "cache", "key"), os.umask(0)
    try:
        entry.write("private")
    finally:
        os.umask(before)
    assert (entry.path.stat().st_mode & 0o777, entry.path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize("length", [0, 10, 40, -1])
def test_an_entry_that_is_cut_short_is_rebuilt(tmp_path, length):
    entry = store.Entry(tmp_path, "key")
    entry.write("a value of some length")
    entry.path.write_bytes(entry.path.read_bytes()[:length])
    assert (entry.remembered(lambda: "new"), entry.read()) == ("new", "new")


def test_a_failed_write_leaves_the_old_entry_and_no_other_file(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError

    entry = store.Entry(tmp_path, "key")
    entry.write("old")
    monkeypatch.setattr(Path, "replace", refuse)
    entry.write("new")
    assert (entry.read(), list(tmp_path.iterdir())) == ("old", [entry.path])


def test_a_read_only_installation_with_no_home(tmp_path):
    """A file stands wherever a folder could be made, since root ignores permissions."""
    package, nowhere = tmp_path / "mhdsl", tmp_path / "file" / "home"
    shutil.copytree(Path(mhdsl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(Path(mhdsl.__file__).parents[1] / "grammar", tmp_path / "grammar")
    for path in (nowhere.parent, *(module.with_name("__pycache__") for module in package.rglob("*.py"))):
        path.touch()
    homes = "HOME", "XDG_CACHE_HOME", "MHDSL_CACHE_DIR", "NUMBA_CACHE_DIR"
    environment = os.environ | dict.fromkeys(homes, str(nowhere)) | {"PYTHONPATH": str(tmp_path)}
    text = "data y\na ~ Exponential(1)\ny ~ Gamma(a, 1) in (0, 9)"
    script = f"import mhdsl; print(mhdsl.parse({text!r}, dict(y=2)).log_density([0]))"
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=tmp_path)
    assert float(output) == pytest.approx(-3 - np.log1p(-np.exp(-9)))


def test_a_new_model_needs_no_numba_once_its_kernels_exist(tmp_path):
    def build(size):
        text = """data x[N]
            a ~ Gamma(3, 2) in (0, 9)
            w ~ Gamma(a, 1) in (0, 5)
            K[i, j] = exp(-w * abs(x[i] - x[j])) for i in 1:N, j in 1:N
            f ~ MvNormal(solve(K, x), K)"""
        model = f"mhdsl.parse({text!r}, dict(x=list(range({size}))))"
        script = f"import sys, mhdsl; {model}.target; print('numba' in sys.modules)"
        environment = os.environ | {"MHDSL_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    build(45)
    assert build(46) == "False\n"


def test_building_leaves_numbas_settings_as_they_were():
    def square(x: "float") -> "float":
        return x * x

    before = dict(os.environ)
    c_module("square", square)
    numba.njit(square)(2.0)
    assert (dict(os.environ), numba.config.OPT) == (before, 3)


def test_without_a_home_the_shared_code_goes_with_the_models(tmp_path, monkeypatch):
    def no_home(_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr(store.platformdirs, "user_cache_path", no_home)
    monkeypatch.setenv("MHDSL_CACHE_DIR", str(tmp_path))
    assert store.installation_folder() == tmp_path
    monkeypatch.delenv("MHDSL_CACHE_DIR")
    assert store.Entry(store.installation_folder(), "key").remembered(lambda: 1) == 1
