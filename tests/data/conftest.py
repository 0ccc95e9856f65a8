import pytest

from mhdsl.data.bind import bind
from mhdsl.errors import DataError, Source
from mhdsl.syntax.parser import parse


@pytest.fixture
def load():
    """Binds data to the items of one `data` line."""
    return lambda items, data, **options: bind(parse(Source(f"data {items}")), data, **options)


@pytest.fixture
def refusal(load):
    """The message and hint that refuse some data."""

    def refuse(items, data, **options):
        with pytest.raises(DataError) as caught:
            load(items, data, **options)
        return f"{caught.value.message} | {caught.value.hint}"

    return refuse


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in the working folder, and returns its short name."""
    monkeypatch.chdir(tmp_path)

    def write_file(content, name="d.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write_file
