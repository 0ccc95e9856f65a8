"""A damaged `.nc` file is refused, or else opens unchanged."""

import h5py
import numpy as np
import pytest

import mhdsl
from mhdsl.errors import Error
from mhdsl.questions.files import load_fit
from mhdsl.results import netcdf


def everything_in(path):
    load_fit(path)
    with path.open("rb") as stream:
        attributes, groups = netcdf.decode(stream)
    arrays = {(title, name): array for title, group in groups.items() for name, array in group.items()}
    return attributes, {key: (array.dtype, array.shape, array.tobytes()) for key, array in arrays.items()}


@pytest.mark.parametrize(("width", "byte"), [(8, 0), (4096, 0), (1, 0x37)])
def test_bytes_overwritten_anywhere(normal_fit, tmp_path, width, byte):
    path = tmp_path / "fit.nc"
    normal_fit(np.arange(6.0), draws=20, text="# A long comment.\n" * 500).save(path)
    whole, expected = path.read_bytes(), everything_in(path)
    refused = 0
    for start in np.random.default_rng(width).integers(len(whole) - width, size=120):
        path.write_bytes(whole[:start] + bytes([byte]) * width + whole[start + width :])
        try:
            assert everything_in(path) == expected, start
        except Error:
            refused += 1
    assert refused


def test_a_chunk_that_is_wiped_with_its_checksum(normal_fit, tmp_path):
    path = tmp_path / "fit.nc"
    normal_fit(draws=20).save(path)
    with h5py.File(path) as file:
        chunk = file["posterior/mu"].id.get_chunk_info(0)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    with pytest.raises(Error, match="damaged"):
        load_fit(path)


def test_a_scalar_of_the_data(tmp_path):
    path, value = tmp_path / "fit.nc", np.float64(1.2345)
    mhdsl.parse("data s\nx ~ Normal(0, s)", {"s": value}).sample(draws=5, seed=1).save(path)
    path.write_bytes(path.read_bytes().replace(value.tobytes(), bytes(8)))
    with pytest.raises(Error, match="damaged"):
        load_fit(path)


def test_a_fit_that_xarray_has_added_to_still_opens(normal_fit, tmp_path):
    fit = normal_fit(draws=20)
    tree = fit.to_arviz()
    tree.posterior["twice"] = 2 * tree.posterior["mu"]
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    assert str(load_fit(tmp_path / "fit.nc")) == str(fit)
