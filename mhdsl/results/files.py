"""Opening a saved fit."""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.fit import Fit
from mhdsl.results.stored import FORMAT, FORMAT_ATTRIBUTE, RECORD_ATTRIBUTE, StoredPosterior, stored_run
from mhdsl.results.verdict import Verdict

HOW_TO_SAVE = 'a fit is saved by `mhdsl sample --out fit.nc` or `fit.save("fit.nc")`'


def load_fit(path: str | PathLike[str]) -> Fit:
    """Read a whole `.nc` file into memory. Neither the model's file nor its data is needed."""
    import h5py  # a netCDF-4 file is HDF5, and xarray takes far longer to import

    path = Path(path).expanduser()
    if not path.is_file():
        raise Error(f"cannot read {path}: there is no such file")
    try:
        if not h5py.is_hdf5(path):
            raise Error(f"{path} is not a saved fit", hint=HOW_TO_SAVE)
        # Given the path, HDF5 would contend for its lock with an ArviZ that has the file open.
        with path.open("rb") as stream, h5py.File(stream) as file:
            attributes = {name: _attribute(value) for name, value in file.attrs.items()}
            _check_format(path, attributes.get(FORMAT_ATTRIBUTE))
            groups = {name: _variables(group) for name, group in file.items()}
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


def _attribute(value: Any) -> Any:
    """netCDF holds a number as an array of one, and may hold text as bytes."""
    value = value.item() if getattr(value, "size", 0) == 1 else value
    return value.decode() if isinstance(value, bytes) else value


def _variables(group: Any) -> dict[str, NDArray[Any]]:
    """netCDF has no booleans, so xarray marks them with an attribute."""
    return {
        name: array[...].astype(bool) if _attribute(array.attrs.get("dtype")) == "bool" else array[...]
        for name, array in group.items()
        if not array.is_scale
    }
