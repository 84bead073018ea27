"""Models from PyMC and Bambi. Importing this package loads neither of them, nor Filbert's compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from filbert.core.errors import DataError, ModelError

if TYPE_CHECKING:
    from filbert.models.model import Model


@dataclass(frozen=True)
class Translated:
    """A PyMC or Bambi model that was translated elsewhere, as by the service's client."""

    source: str
    data: Any


def _library(model: object) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(model).__mro__ if kind.__name__ == "Model")
    return next((package for package in packages if package in ("pymc", "bambi")), None)


def from_pymc(model: Any) -> tuple[Model, dict[str, Any]]:
    """A PyMC or Bambi model in Filbert's language, and its data.

    Its log density and gradient are compared with PyMC's at a few points. It raises `ModelError` if they differ, or
    if something cannot be translated.
    """
    if not (library := _library(model)):
        raise ModelError(f"`from_pymc` takes a `pymc.Model` or a `bambi.Model`, not {type(model).__name__}.")
    from filbert.interop.importing import import_bambi, import_pymc

    return import_bambi(model) if library == "bambi" else import_pymc(model)


def imported(model: Any, data: Any) -> tuple[Any, Any]:
    """A PyMC or Bambi model as a `filbert.Model` and its data. Any other model and its data pass through."""
    if isinstance(model, Translated):
        return model.source, model.data
    if not _library(model):
        return model, data
    if data is not None:
        raise DataError("A PyMC or Bambi model brings its own data. To change that, use `pymc.set_data`.")
    return from_pymc(model)
