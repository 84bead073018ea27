"""Reading data and reference draws from a clone of posteriordb, for the models in `posteriors/`."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np

MODELS = Path(__file__).parent / "posteriors"
VARIABLE = "POSTERIORDB"

WITHOUT_REFERENCE = (
    "dogs-dogs",
    "election88-election88_full",
    "irt_2pl-irt_2pl",
    "nes_logit_data-nes_logit_model",
    "ovarian-logistic_regression_rhs",
    "radon_all-radon_hierarchical_intercept_noncentered",
    "radon_mn-radon_variable_intercept_slope_noncentered",
    "rats_data-rats_model",
    "rstan_downloads-prophet",
    "seeds_data-seeds_model",
    "surgical_data-surgical_model",
    "traffic_accident_nyc-bym2_offset_only",
    "wells_data-wells_interaction_c_model",
)
WITH_REFERENCE = (
    "arK-arK",
    "arma-arma11",
    "bball_drive_event_0-hmm_drive_0",
    "diamonds-diamonds",
    "earnings-earn_height",
    "earnings-logearn_height",
    "earnings-logearn_interaction",
    "earnings-logearn_logheight_male",
    "eight_schools-eight_schools_noncentered",
    "garch-garch11",
    "gp_pois_regr-gp_pois_regr",
    "gp_pois_regr-gp_regr",
    "hmm_example-hmm_example",
    "hudson_lynx_hare-lotka_volterra",
    "kidiq-kidscore_interaction",
    "kidiq-kidscore_momhs",
    "kidiq-kidscore_momiq",
    "kidiq_with_mom_work-kidscore_interaction_z",
    "kidiq_with_mom_work-kidscore_mom_work",
    "kilpisjarvi_mod-kilpisjarvi",
    "low_dim_gauss_mix-low_dim_gauss_mix",
    "mcycle_gp-accel_gp",
    "mesquite-logmesquite",
    "mesquite-logmesquite_logvolume",
    "mesquite-mesquite",
    "nes1972-nes",
    "nes2000-nes",
    "sblrc-blr",
)
POSTERIORS = WITH_REFERENCE + WITHOUT_REFERENCE
# Its reference is a table of moments, with no draws.
MOMENTS_ONLY = "mcycle_gp-accel_gp"
# Peers may not converge on these either, so their densities are compared too.
HARD = "election88-election88_full", "ovarian-logistic_regression_rhs", "traffic_accident_nyc-bym2_offset_only"


def database() -> Path | None:
    root = os.environ.get(VARIABLE)
    return Path(root) / "posterior_database" if root else None


def _read(folder: str, name: str):
    root = database()
    if root is None:
        raise SystemExit(f"Set {VARIABLE} to a clone of https://github.com/stan-dev/posteriordb.")
    if (plain := root / folder / f"{name}.json").exists():
        return json.loads(plain.read_text())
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


def published(posterior: str, statistic: str) -> dict[str, tuple[float, float]]:
    """Each scalar's `mean_value` or `mean_squared_value`, with its Monte Carlo error."""
    table = _read(f"reference_posteriors/summary_statistics/{statistic}/{statistic}", posterior)
    return dict(zip(table["names"], zip(table[statistic], table["mcse_mean"], strict=True), strict=True))


def scalars(variables):
    """Each scalar's draws, named as in the references."""
    for name, variable in variables.items():
        values = np.asarray(variable)
        for index in np.ndindex(values.shape[2:]):
            yield name + (f"[{','.join(str(at + 1) for at in index)}]" if index else ""), values[:, :, *index]
