"""Reading the data that a model declares, and resolving its dimensions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from filbert.core.errors import DataError, SettingsError
from filbert.models import syntax
from filbert.models.data.column import as_labels
from filbert.models.data.dimensions import Dimensions, Joined, label_columns
from filbert.models.data.inputs import DataSource, Inputs, read_inputs
from filbert.models.data.pins import require_pinned
from filbert.models.model import Model
from filbert.models.syntax import suggestion

type Coords = Mapping[str, Sequence[Any] | int]  # labels, or a size
type SizeOf = Callable[[Dimensions, syntax.Expression], int]


def bind_data(
    model: Model, source: DataSource, coords: Coords | None, size_of: SizeOf, partial: bool = False
) -> Dimensions:
    """Read the model's data, and resolve its dimensions. `size_of` evaluates the right side of `dim area = n`."""
    inputs = read_inputs(source, model.data, *wanted_labels(model, coords), partial)
    supplied = {name.casefold(): name for name in inputs.supplied if name not in model.data}
    for name, parameter in model.parameters.items():
        if name not in model.used_names and name.casefold() in supplied:
            raise parameter.place.error(
                f"`{name}` would be a parameter that nothing uses, but the data has `{supplied[name.casefold()]}`. "
                f"To observe it, declare it, as in `data {name}[row]`."
            )
    for name in coords or {}:
        if name not in model.dimension_names:
            raise SettingsError(
                f"`coords` has `{name}`, which is not a dimension of the "
                f"model.{suggestion(name, model.dimension_names)}"
            )
    declared = {
        name: _declared(model, inputs, item, size_of)
        for name, item in model.sizes.items()
        if not any(used.name in inputs.absent for used in item.value.names())
    }
    for name, given in (coords or {}).items():
        if isinstance(size := declared.get(name), int) and not isinstance(given, int) and size != len(given):
            raise DataError(f"`dim {name}` is {size}, but `coords` gives it {len(given)} labels.")
    require_pinned(dimensions := Joined(model, inputs, {**declared, **(coords or {})}), inputs.supplied)
    return dimensions


def wanted_labels(model: Model, coords: Coords | None) -> tuple[set[str], dict[str, list[str]]]:
    """The data that holds labels, and the labels that are listed for dimensions, as text."""
    lists = {name: _labels(item.value) for name, item in model.sizes.items() if isinstance(item.value, syntax.List)}
    listed = {name: items for name, items in {**lists, **(coords or {})}.items() if not isinstance(items, int)}
    texts = {*model.text_names, *label_columns(model)}
    return texts, {name: _texts(items) for name, items in listed.items()}


def _texts(labels: Sequence[Any]) -> list[str]:
    is_text = isinstance(labels, list) and all(type(label) is str for label in labels)
    return list(labels) if is_text else as_labels(labels).astype(str).tolist()


def _labels(value: syntax.List) -> list[Any]:
    labels = [item.value for item in value.items if isinstance(item, syntax.Text | syntax.Number)]
    if len(labels) < len(value.items):
        raise value.place.error("labels are text in quotes, or numbers.")
    return labels


def _declared(model: Model, inputs: Inputs, statement: syntax.Dimension, size_of: SizeOf) -> list[Any] | int:
    """The labels or the size that `dim` gives."""
    value = statement.value
    if isinstance(value, syntax.List):
        return _labels(value)
    for item in value.names():
        if item.name not in model.data or model.data[item.name].dimensions:
            raise item.place.error("a size is made of numbers and scalar data, such as `data n`.")
    if (size := size_of(Joined(model, inputs, {}), value)) < 1:
        raise value.place.error(f"a size must be 1 or more, but this is {size}.")
    return size
