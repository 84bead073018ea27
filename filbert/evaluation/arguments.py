"""What the functions of this package make of their common arguments."""

from filbert.interop import imported
from filbert.models.data.inputs import DataSource
from filbert.models.model import Model, ModelSource, as_model


def with_data(model: ModelSource, data: DataSource) -> tuple[Model, DataSource]:
    """The parsed model and its data, which a PyMC or Bambi model brings itself."""
    model, data = imported(model, data)
    return as_model(model), data


def observed_names(model: Model) -> set[str]:
    """All that the left side of some observation reads."""
    return {name for step in model.outcomes for name in model.reached_from(step.left)}
