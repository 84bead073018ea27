"""Arguments as they travel: texts and files in place of paths, and ids in place of what the service has."""

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filbert.api import schemas
from filbert.core.errors import ModelError
from filbert.interop import imported


def portable_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """A PyMC or Bambi model is translated here, so that only text and data leave this machine."""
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
    converters = {"data": portable_data, "new_data": portable_data, "simulator": portable_model, "trace": _trace}
    return body | {name: convert(body[name]) for name, convert in converters.items() if body.get(name) is not None}


def _with_own_data(model: Any, data: Any) -> Any:
    translated, own = imported(model, data)
    return portable_model(model) if translated is model else {"translation": (translated.source, own)}


def _data_sets(data: Any) -> Any:
    from pandas.api.typing import DataFrameGroupBy

    if isinstance(data, DataFrameGroupBy):
        return dict(iter(data))
    if isinstance(data, Iterator):
        return list(map(copy.deepcopy, data))  # it may fill the same arrays again
    return {label: portable_data(each) for label, each in data.items()} if isinstance(data, dict) else data


def _trace(trace: Any) -> Any:
    info = getattr(trace, "info", trace)
    if isinstance(info, schemas.Job):
        return {"job_id": info.id}
    return portable_data(trace) if isinstance(trace, schemas.Upload) else trace


def portable_model(model: Any) -> Any:
    if isinstance(model, schemas.StoredModel):
        return {"model_id": model.id}
    if isinstance(model, os.PathLike):
        try:
            return Path(model).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ModelError(f"The model file cannot be read as UTF-8 text: {error}") from None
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
