"""From a PyMC or Bambi model to checked text and data."""

import warnings
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from filbert.core.errors import LimitError, ModelError
from filbert.interop.check import Check
from filbert.interop.dims import Lowering, has_named_arrays
from filbert.interop.graphs import Untranslatable
from filbert.interop.start import Start
from filbert.interop.statements import Presentation, Translation
from filbert.models.model import Model


def import_pymc(model: Any, presentation: Presentation | None = None) -> tuple[Model, dict[str, Any]]:
    if not model.free_RVs:
        raise ModelError("The PyMC model has no parameter to sample.")
    # With these flags PyTensor compiles nothing, not even the bodies of scans.
    flags = pytensor.config.change_flags(mode="FAST_COMPILE", cxx="")
    with flags, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            if has_named_arrays(model):
                lowering = Lowering(model)
                model, presentation = lowering.model, lowering.presentation
            return _translated(model, presentation or Presentation())
        except Untranslatable as error:  # outside any one variable's statements
            raise ModelError(f"The model cannot be imported, because it uses {error}.") from None
        except RecursionError:
            raise LimitError("The model's expressions are nested too deeply. Write long loops with `scan`.") from None


def _translated(model: Any, presentation: Presentation) -> tuple[Model, dict[str, Any]]:
    variables = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    try:
        densities = dict(zip(variables, model.logp(variables, jacobian=False, sum=False), strict=True))
    except (RuntimeError, ValueError) as error:
        raise ModelError(f"PyMC has no log density for the model: {error}") from error
    translation = Translation(model, Start(model, densities), presentation)
    listing = translation.listing()
    check = Check(translation, listing)
    check.run(densities)
    return check.model, listing.data


def import_bambi(model: Any) -> tuple[Model, dict[str, Any]]:
    """The trace is to be as Bambi's own: with intercepts for predictors that are not centred, groups on the last
    axis, and no linear predictors.
    """
    if not model.built:
        model.build()
    inner = model.backend.model
    order = sorted(inner.coords, key=lambda name: name.endswith("__factor_dim"))
    hidden = [built.component.alias or name for name, built in model.backend.distributional_components.items()]
    replaced = {}
    for variable in (item for item in (*inner.free_RVs, *inner.deterministics) if item.name not in hidden):
        dims = list(inner.named_vars_to_dims.get(variable.name, ()))
        if None not in dims and (wanted := sorted(dims, key=order.index)) != dims:
            replaced[variable.name] = variable.transpose([dims.index(name) for name in wanted]), wanted
    for built in model.backend.distributional_components.values():
        if (design := built.design_matrix_without_intercept) is not None:
            intercept, *slopes = (
                inner[term.alias or term.name]
                for term in (built.component.intercept_term, *built.component.common_terms.values())
            )
            rows = [item.reshape((-1, *intercept.shape)) if intercept.ndim else item.ravel() for item in slopes]
            centre = pt.dot(design.mean(0), pt.concatenate(rows))
            replaced[intercept.name] = intercept - centre, list(inner.named_vars_to_dims.get(intercept.name, ()))
    return import_pymc(inner, Presentation(hidden, replaced, is_derived=True))
