"""Opening a saved fit."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path

from mhdsl.errors import Error
from mhdsl.results import netcdf
from mhdsl.results.fit import Fit
from mhdsl.results.stored import (
    CHECKSUM_ATTRIBUTE,
    FORMAT,
    FORMAT_ATTRIBUTE,
    RECORD_ATTRIBUTE,
    StoredPosterior,
    checksum,
    stored_run,
)
from mhdsl.results.verdict import Verdict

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
        _check_format(path, attributes.get(FORMAT_ATTRIBUTE))
        if CHECKSUM_ATTRIBUTE in attributes and attributes[CHECKSUM_ATTRIBUTE] != checksum(
            attributes, groups
        ):
            raise ValueError("it does not match its checksum")
        record = json.loads(attributes[RECORD_ATTRIBUTE])
        posterior = StoredPosterior(attributes["model"], record, groups)
        run = stored_run(record, int(attributes["seed"]), groups.get("sample_stats", {}))
        posterior.inputs()  # so that any damage shows now
        verdict = Verdict(**{key: tuple(lines) for key, lines in record["verdict"].items()})
        return Fit(posterior, run, verdict, record["unsaved"])
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise Error(f"cannot read {path}, which may be damaged: {error}") from error


def _check_format(path: Path, number: int | None) -> None:
    if number is None:
        raise Error(f"{path} was not written by mhdsl", hint="`arviz.from_netcdf` opens other tools' fits")
    if number > FORMAT:
        raise Error(
            f"{path} has format {number}, which is newer than the format {FORMAT} that this version reads",
            hint="upgrade mhdsl",
        )
