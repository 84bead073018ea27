"""From a PyMC or Bambi model to checked text and data."""

from typing import Any

from filbert.models.model import Model


def import_pymc(model: Any) -> tuple[Model, dict[str, Any]]:
    raise NotImplementedError


def import_bambi(model: Any) -> tuple[Model, dict[str, Any]]:
    raise NotImplementedError
