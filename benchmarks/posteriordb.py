"""Reading data and reference draws from a clone of posteriordb, for the models in `posteriors/`."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np

MODELS = Path(__file__).parent / "posteriors"
VARIABLE = "POSTERIORDB"


def database() -> Path | None:
    root = os.environ.get(VARIABLE)
    return Path(root) / "posterior_database" if root else None


def _read(folder: str, name: str):
    root = database()
    if root is None:
        raise SystemExit(f"Set {VARIABLE} to a clone of https://github.com/stan-dev/posteriordb.")
    with zipfile.ZipFile(root / folder / f"{name}.json.zip") as archive:
        return json.loads(archive.read(f"{name}.json"))


def model(posterior: str) -> str:
    return (MODELS / f"{posterior}.model").read_text()


def data(posterior: str) -> dict[str, np.ndarray]:
    return {name: np.asarray(value) for name, value in _read("data/data", posterior.split("-")[0]).items()}


def reference(posterior: str) -> dict[str, np.ndarray]:
    """Draws by chain, under names such as `beta[1]`, which count from 1."""
    chains = _read("reference_posteriors/draws/draws", posterior)
    return {name: np.array([chain[name] for chain in chains]) for name in chains[0]}


def scalars(variables):
    """Each scalar's draws, named as in the references."""
    for name, variable in variables.items():
        values = np.asarray(variable)
        for index in np.ndindex(values.shape[2:]):
            yield name + (f"[{','.join(str(at + 1) for at in index)}]" if index else ""), values[:, :, *index]
