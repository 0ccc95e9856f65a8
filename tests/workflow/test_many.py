"""Many fits give the same results serially, on threads and on a Dask cluster that loses a worker."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mhdsl
from mhdsl.machine.threads import one_blas_thread

MODEL = mhdsl.parse("data y[N]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
DATASETS = [{"y": [k, k + 1.0, 2.0]} for k in range(4)]
OPTIONS = {"seed": 5, "chains": 2, "draws": 500, "threads": 1, "progress": False}


def assert_same(fits, expected):
    assert all(np.array_equal(fit["m"], other["m"]) for fit, other in zip(fits, expected, strict=True))


def test_each_fit_is_of_its_own_data():
    fits = MODEL.sample_many(DATASETS, **OPTIONS)
    for fit, data in zip(fits, DATASETS, strict=True):
        row = fit.summary()["m"]
        assert abs(row["mean"] - sum(data["y"]) / 4) < 4.5 * row["mcse"]
    assert len({fit.seed for fit in fits}) == len(fits)
    with ThreadPoolExecutor(2) as executor:
        assert_same(MODEL.sample_many(DATASETS, executor, **OPTIONS), fits)


def test_threads_leave_blas_as_they_found_it():
    def blas_threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    MODEL.sample_many(DATASETS[:1], **OPTIONS)  # which loads every BLAS
    with threadpool_limits(3, "blas"):
        with ThreadPoolExecutor(4) as executor:
            MODEL.sample_many(DATASETS * 2, executor, **OPTIONS)
        assert blas_threads() == {3}
        first, second = ExitStack(), ExitStack()  # the first to begin is the first to end
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert blas_threads() == {1}
        second.close()
        assert blas_threads() == {3}


def test_a_mistake_names_its_data_set():
    with pytest.raises(mhdsl.DataError, match=r"data set 2: .*`y`"):
        MODEL.sample_many([DATASETS[0], {"x": [1]}])
    with pytest.raises(mhdsl.Error, match="must be a list"):
        MODEL.sample_many(DATASETS[0])


class Lethal(Executor):
    """The first worker to take a job exits in the middle of it."""

    def __init__(self, inner, marker):
        self.inner, self.marker = inner, marker

    def submit(self, function, *arguments):
        marker = self.marker

        def job():
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return function(*arguments)
            os._exit(1)

        return self.inner.submit(job)


def test_a_cluster_that_loses_a_worker(tmp_path):
    from distributed import Client, LocalCluster

    calibration = {"runs": 10, "data": {"N": 3}, **OPTIONS}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        fits = MODEL.sample_many(DATASETS, Lethal(executor, tmp_path / "died"), **OPTIONS)
        ranks = MODEL.calibrate(executor=executor, **calibration).ranks
    assert (tmp_path / "died").exists()
    assert_same(fits, MODEL.sample_many(DATASETS, **OPTIONS))
    assert np.array_equal(ranks["m"], MODEL.calibrate(**calibration).ranks["m"])
