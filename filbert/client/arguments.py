"""Arguments as they travel: texts and files in place of paths, and ids in place of what the service has."""

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filbert.api import schemas
from filbert.core.errors import DataError, ModelError, TraceError
from filbert.core.files import read_model
from filbert.core.trace_io import NEEDS_TRACE
from filbert.interop import imported


def portable_arguments(arguments: dict[str, Any], fitted: Any = None) -> dict[str, Any]:
    """A PyMC or Bambi model is translated here, so that only text, and data that it reads, leave this machine.

    `fitted` is the trace of a prediction, whose labels may name the columns of a matrix.
    """
    body, model, is_batch = dict(arguments), arguments["model"], arguments.get("kind") == "batch"
    if is_batch and isinstance(model, Mapping):
        body["model"] = {label: _with_own_data(each, body.get("data")) for label, each in model.items()}
    elif is_batch and isinstance(model, list | tuple):
        body["model"] = [_with_own_data(each, body.get("data")) for each in model]
    elif "trace" in body:
        body["model"] = _with_own_data(model, None)
    else:
        model, data = imported(model, body.get("data"))
        body |= {"model": portable_model(model), "data": _data_sets(data) if is_batch and not body.get("by") else data}
    body |= _pruned(arguments, body, fitted)
    converters = {"data": portable_data, "new_data": portable_data, "simulator": portable_model, "trace": _trace}
    return body | {name: convert(body[name]) for name, convert in converters.items() if body.get(name) is not None}


def model_texts(*models: Any) -> list[str]:
    """Those of PyMC and Bambi, which bring their own data, are left out."""
    found = (model.model if isinstance(model, schemas.StoredModel) else model for model in models)
    return [portable_model(item) for item in found if isinstance(getattr(item, "source", item), str | os.PathLike)]


def _pruned(arguments: dict[str, Any], body: dict[str, Any], fitted: Any) -> dict[str, Any]:
    from filbert.client.columns import Pruner, request_of

    name, model = "new_data" if "trace" in body else "data", arguments["model"]
    if arguments.get(name) is None:
        return {}
    models = [*model.values()] if isinstance(model, Mapping) else model if isinstance(model, list | tuple) else [model]
    groups = getattr(fitted, "children", {}).values()
    coords = {axis: index for group in groups for axis, index in group.indexes.items()}
    coords |= given if isinstance(given := body.get("coords"), Mapping) else {}
    requests = [
        request_of(text, coords, body.get("by")) for text in model_texts(*models, body.get("simulator")) or [""]
    ]
    pruner = Pruner(requests, is_batch := body.get("kind") == "batch")
    has_sets = is_batch and not body.get("by") and not isinstance(model, Mapping | list | tuple)
    data = (pruner.data_sets if has_sets else pruner.data)(body[name])
    if isinstance(fitted, schemas.Upload) and not isinstance(body[name], schemas.Upload):
        for matrix, axis in requests[0].matrices.items():
            if axis and axis not in requests[0].listed and matrix not in pruner.found:
                raise DataError(
                    f"Only the uploaded trace knows which columns make `{matrix}`, and no others are to be sent. "
                    f"List the labels of `{axis}` in `coords`."
                )
    return {name: data}


def _with_own_data(model: Any, data: Any) -> Any:
    translated, own = imported(model, data)
    return portable_model(model) if translated is model else {"translation": (translated.source, own)}


def _data_sets(data: Any) -> Any:
    from pandas.api.typing import DataFrameGroupBy

    if isinstance(data, DataFrameGroupBy):
        return dict(iter(data))
    if isinstance(data, Iterator):
        return list(map(copy.deepcopy, data))  # it may fill the same arrays again
    return data


def _trace(trace: Any) -> Any:
    if isinstance(trace, str | os.PathLike):
        raise TraceError(NEEDS_TRACE)
    info = getattr(trace, "info", trace)
    if isinstance(info, schemas.Job):
        return {"job_id": info.id}
    return portable_data(trace) if isinstance(trace, schemas.Upload) else trace


def portable_model(model: Any) -> Any:
    if isinstance(model, schemas.StoredModel):
        return {"model_id": model.id}
    if isinstance(model, os.PathLike):
        return read_model(model)
    if not isinstance(text := getattr(model, "source", model), str):
        raise ModelError(f"A model is text, a Path or a filbert.Model, not {type(model).__name__}.")
    return text


def portable_data(data: Any) -> Any:
    from filbert.core.bundle import File

    match data:
        case schemas.Upload():
            return {"dataset_id": data.id}
        case os.PathLike() | str():
            return File.of(Path(data))
        case list() | tuple():
            return [portable_data(item) for item in data]
    return data
