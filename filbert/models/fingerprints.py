"""Short digests of the statements that make up a model's log density, by which a trace knows its model.

Definitions and functions count where they are read, as if written out. So comments, the order of statements, a name
for a subexpression, `init=` and all that the log density does not read change nothing.
"""

import functools
import hashlib
from collections.abc import Sequence

from filbert.models import syntax
from filbert.models.calls import is_distribution, match_arguments
from filbert.models.model import Model, Parameter
from filbert.models.syntax import Expression, Place

FINGERPRINTS = "model_fingerprints"  # the attribute of a trace, which has spaces between them


@functools.lru_cache(maxsize=64)
def fingerprints(model: Model) -> list[tuple[str, Place]]:
    known: dict[str, str] = {}

    def of(item: object, local: Sequence[str] = ()) -> str:
        match item:
            case syntax.Name(name=name):
                return f"local {local.index(name)}" if name in local else known.get(name, name)
            case syntax.Call(function=name):
                given = match_arguments(item, model.functions)
                parts = {key: of(value, local) for key, value in given.items()}
                if name in model.functions:
                    parts = {str(at): parts[key] for at, key in enumerate(model.functions[name].parameters)}
                elif is_distribution(name):
                    parts.pop("init", None)
                elif name in ("scan", "ode"):
                    parts["f"] = known[f"{given['f'].names()[0].name}()"]
                return _digest(known.get(f"{name}()", name), parts)
            case Expression():
                members = (part for key, part in vars(item).items() if key not in ("place", "depth"))
                return _digest(type(item).__name__, *(of(part, local) for part in members))
            case tuple():
                return _digest(*(of(part, local) for part in item))
        return repr(item)

    known |= {name: _digest(name, of(data.dimensions), data.target, data.base) for name, data in model.data.items()}
    # A trace has the size and the labels of each dimension that an array lies along.
    arrays: list[syntax.Data | Parameter] = [*model.data.values(), *model.parameters.values()]
    along = {name.name for array in arrays for item in array.dimensions for name in item.names()}
    known |= {
        name: _digest(name, of(item.value))
        for name, item in model.sizes.items()
        if name not in along and not isinstance(item.value, syntax.List)
    }
    found = []
    for step in model.steps:
        match step:
            case syntax.Definition():
                known[step.name] = of(step.value)
            case syntax.Function():
                known[f"{step.name}()"] = _digest(len(step.parameters), of(step.value, step.local_names))
            case Parameter():
                found.append((_digest(step.name, of(step.dimensions), of(step.distribution)), step.place))
            case syntax.Tilde():
                found.append((_digest(of(step.left), of(step.distribution)), step.place))
            case syntax.Target():
                found.append((_digest(of(step.value)), step.place))
    return found


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=6).hexdigest()
