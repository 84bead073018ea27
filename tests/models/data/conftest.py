import pytest

from filbert import Model
from filbert.models.binding import bind


@pytest.fixture
def read():
    """The values of a model's data as it was bound, and under `[name]` the coordinates of each dimension."""

    def read(text, data, coords=None):
        dimensions = bind(model := Model(text), data, coords).dimensions
        values = {name: dimensions.column(name).values.tolist() for name in model.data}
        found = {name: dimension.coordinates for name, dimension in dimensions.by_name.items()}
        return values | {f"[{name}]": labels.tolist() for name, labels in found.items() if labels is not None}

    return read


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
