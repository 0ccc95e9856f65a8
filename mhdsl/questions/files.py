"""Opening a saved fit."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mhdsl.errors import Error, Source
from mhdsl.questions.fit import NO_MODEL, Fit
from mhdsl.results import netcdf, schema
from mhdsl.results.posterior import Posterior
from mhdsl.results.stored import StoredPosterior
from mhdsl.results.verdict import Verdict
from mhdsl.sampling.run import Run
from mhdsl.workflow.bound import BoundModel
from mhdsl.workflow.derived import Recomputed
from mhdsl.workflow.sameness import FITTED_MODEL, fitted_data

HOW_TO_SAVE = 'a fit is saved by `mhdsl sample --out fit.nc` or `fit.save("fit.nc")`'


def load_fit(path: str | PathLike[str]) -> Fit:
    """Read a whole `.nc` file into memory. Neither the model's file nor its data is needed."""
    import h5py

    path = Path(path).expanduser()
    if not path.is_file():
        raise Error(f"cannot read {path}: there is no such file")
    try:
        if not h5py.is_hdf5(path):
            raise Error(f"{path} is not a saved fit", hint=HOW_TO_SAVE)
        with path.open("rb") as stream:  # HDF5 would contend for its lock with an ArviZ that has it open
            attributes, groups = netcdf.decode(stream)
        _check_format(path, attributes.get("mhdsl_format"))
        return _fit(attributes, groups)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise Error(f"cannot read {path}, which may be damaged: {error}") from error


def _check_format(path: Path, number: int | None) -> None:
    if number is None:
        raise Error(f"{path} was not written by mhdsl", hint="`arviz.from_netcdf` opens other tools' fits")
    if number > schema.FORMAT:
        raise Error(
            f"{path} has format {number}, which is newer than this version's {schema.FORMAT}",
            hint="upgrade mhdsl",
        )


def _fit(attributes: dict[str, Any], groups: netcdf.Arrays) -> Fit:
    if attributes.get("mhdsl_checksum") not in (None, schema.checksum(attributes, groups)):
        raise ValueError("it does not match its checksum")
    record = json.loads(attributes["mhdsl_record"])
    posterior = StoredPosterior(attributes["model"], record, groups, _recomputed)
    posterior.inputs()  # so that any damage shows now
    facts = record["run"] | {"notes": tuple(record["run"]["notes"])}
    run = Run(
        # The sampler's own coordinates mean nothing apart from the compiled model.
        positions=np.empty((facts["chains"], facts["draws"], 0)),
        settings=np.empty(0),
        statistics=dict(groups.get("sample_stats", {})),
        seed=int(attributes["seed"]),
        **{field: facts[field] for field in schema.RUN_FIELDS},
    )
    verdict = Verdict(**{key: tuple(lines) for key, lines in record["verdict"].items()})
    unsaved = record["unsaved"]  # format 1 has their names alone
    return Fit(posterior, run, verdict, unsaved if isinstance(unsaved, dict) else dict.fromkeys(unsaved, ()))


def _recomputed(stored: Posterior) -> Recomputed:
    """From the model's text and data, which the file holds."""
    if not stored.text:
        raise Error(NO_MODEL)
    source = Source(stored.text, FITTED_MODEL)
    recomputed = Recomputed(stored, BoundModel.of(source, fitted_data(stored)))
    for name, quantity in recomputed.quantities.items():
        saved = stored.quantities.get(name)
        if quantity.role == "parameter" and (saved is None or saved.shape != quantity.shape):
            message = f"this version of mhdsl needs draws of `{name}` that the saved fit lacks"
            raise Error(message, hint="sample the model again")
    return recomputed
