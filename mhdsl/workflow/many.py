"""One model fitted to many data sets, here or through any `concurrent.futures` executor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from mhdsl.errors import Error
from mhdsl.results.inference import Inference
from mhdsl.results.progress import progress_bar
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.generative import chosen_seed
from mhdsl.workflow.sample import sample

Result = TypeVar("Result")


def sample_many(
    model: BoundModel,
    datasets: Iterable[object],
    executor: Executor | None = None,
    seed: int | None = None,
    progress: bool = True,
    **options: Any,
) -> list[Inference]:
    """The fits are in the order of the data sets, and do not depend on the executor."""
    is_one_data_set = isinstance(datasets, str | Mapping) or hasattr(datasets, "columns")
    if is_one_data_set or not isinstance(datasets, Iterable):
        raise Error("`datasets` must be a list, with the data of one fit in each item")
    if options.get("checkpoint"):
        raise Error("the fits cannot share a `checkpoint`")
    models = []
    for number, data in enumerate(datasets, 1):  # read here, so that a worker needs no files
        with _numbered(number):
            models.append(model.of(model.source, data))
    seeds = seeds_from(chosen_seed(seed), len(models))
    jobs = [(n + 1, models[n], options | {"seed": seeds[n]}) for n in range(len(models))]
    return run_all(_sample, jobs, executor, progress)


def _sample(number: int, model: BoundModel, options: dict[str, Any]) -> Inference:
    with _numbered(number):
        return sample(model, progress=False, **options)


@contextmanager
def _numbered(number: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"data set {number}: {error.message}", error.span, error.hint) from None


def seeds_from(seed: int, count: int) -> list[int]:
    """Each depends on its place alone, so more jobs leave the earlier ones unchanged."""
    return [int(child.generate_state(1)[0]) for child in np.random.SeedSequence(seed).spawn(count)]


def run_all(
    function: Callable[..., Result],
    jobs: Sequence[tuple[Any, ...]],
    executor: Executor | None,
    progress: bool,
) -> list[Result]:
    if executor is not None and not isinstance(executor, Executor):
        message = f"`executor` must be a concurrent.futures.Executor, not {type(executor).__name__}"
        raise Error(message, hint="for Dask, pass `client.get_executor()`")
    futures = [executor.submit(function, *job) for job in jobs] if executor else []
    results: list[Result] = []
    try:
        with progress_bar(progress) as report:
            for number, job in enumerate(jobs):
                report("fits", number, len(jobs))
                results.append(futures[number].result() if futures else function(*job))
    finally:
        for future in futures[len(results) :]:
            future.cancel()
    return results
