"""Groups of arrays as a netCDF-4 file, with HDF5's checksums. xarray would take a second to import."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

Attributes = Mapping[str, str | int]
Variables = dict[str, tuple[tuple[str, ...], NDArray[Any]]]  # the dimensions and values of each
Arrays = Mapping[str, Mapping[str, NDArray[Any]]]  # by group and name

ROOT = "/"


class Group(NamedTuple):
    variables: Variables  # one that is its own dimension holds that dimension's labels
    attributes: Attributes


def encode(groups: Mapping[str, Group]) -> memoryview:
    """The file's bytes. They are made in memory, since HDF5 crashes after a write fails."""
    import h5netcdf
    import h5py

    image = io.BytesIO()
    # From the layout of 1.10 on, the indexes of an array's chunks have checksums too.
    with h5netcdf.File(image, "w", libver=("v110", "v110")) as file:
        for title, (variables, attributes) in groups.items():
            group = file if title == ROOT else file.create_group(title)
            group.attrs.update({name: _stored(value) for name, value in attributes.items()})
            for name, (dimensions, values) in variables.items():
                if dimensions == (name,):
                    group.dimensions[name] = len(values)
                kind = {"b": np.int8, "U": h5py.string_dtype()}.get(values.dtype.kind, values.dtype)
                stored = values.astype(kind, copy=False)
                variable = group.create_variable(name, dimensions, kind, stored, **_checksums(stored))
                if values.dtype == bool:  # which netCDF lacks; this is xarray's mark
                    variable.attrs["dtype"] = _stored("bool")
    return image.getbuffer()


def decode(stream: BinaryIO) -> tuple[dict[str, Any], Arrays]:
    """The root's attributes, and every array but the labels."""
    import h5py

    with h5py.File(stream) as file:
        attributes = {name: _loaded(file.attrs[name]) for name in file.attrs}
        groups = {title: group for title in file if isinstance(group := file[title], h5py.Group)}
        return attributes, {
            title: {name: _array(array) for name in group if not (array := group[name]).is_scale}
            for title, group in groups.items()
        }


def _checksums(values: NDArray[Any]) -> dict[str, Any]:
    if values.dtype == object or not values.ndim or not values.size:
        return {}  # HDF5 has none for text of varying length, nor for what has no chunks
    # Fletcher's sum of zeros is zero, so a wiped chunk passes it. zlib's frame, uncompressed, does not.
    return {"fletcher32": True, "compression": "gzip", "compression_opts": 0}


def _stored(value: str | int) -> Any:
    """Text gets a fixed length. Other text lies in a heap that, once damaged, can make HDF5 loop for ever."""
    import h5py

    if not isinstance(value, str):
        return value
    text = value.encode()
    return np.array(text, h5py.string_dtype(length=max(len(text), 1)))


def _loaded(value: Any) -> Any:
    """netCDF holds a number as an array of one, and text perhaps as bytes."""
    value = value.item() if getattr(value, "size", 0) == 1 else value
    return value.decode() if isinstance(value, bytes) else value


def _array(array: Any) -> NDArray[Any]:
    values: NDArray[Any] = array[...]
    is_boolean = "dtype" in array.attrs and _loaded(array.attrs["dtype"]) == "bool"
    return values.astype(bool) if is_boolean else values
