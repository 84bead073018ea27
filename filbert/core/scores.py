"""Cross-validation scores, which are ArviZ's own types: comparing them, and storing them like traces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from filbert.core.errors import DataError, SettingsError
from filbert.core.evaluation import CompareOptions

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

type Score = Any  # an ELPDDataLOO or an ELPDDataLOOKFold

OBSERVED = "observed_digest"  # an attribute of `elpd_i`, which says what values were scored
ARRAYS = "elpd_i", "pareto_k", "p_loo_i", "p_kfold_i"
NUMBERS = {
    "elpd": float,
    "se": float,
    "p": float,
    "n_samples": int,
    "n_data_points": int,
    "good_k": float,
    "n_folds": int,
}


def compare(scores: Mapping[str, Score], **options: Any) -> pd.DataFrame:
    """ArviZ's table for the results of `loo` or `kfold`, by name, with the best first. It takes `method`."""
    import arviz_stats

    method = CompareOptions.of(options).method
    if not isinstance(scores, Mapping) or len(scores) < 2:
        raise SettingsError("`compare` takes a mapping from names to two or more results of `loo` or `kfold`.")
    observed = {}
    for name, score in scores.items():
        if OBSERVED not in getattr(getattr(score, "elpd_i", None), "attrs", ()):
            raise SettingsError(f"`{name}` is not a result of `filbert.loo` or `filbert.kfold`.")
        observed[name] = score.elpd_i.attrs[OBSERVED], score.elpd_i.shape
        if observed[name] != observed[first := next(iter(observed))]:
            raise DataError(
                f"`{first}` and `{name}` cannot be compared, because their observed values differ. Both must observe "
                "the same rows, in one order, with the same weights and on one scale: `y ~ LogNormal(…)` compares "
                "with `y ~ Normal(…)`, and `log(y) ~ Normal(…)` does not."
            )
    table: pd.DataFrame = arviz_stats.compare(dict(scores), method=method, round_to="none")
    for name in (name for name, score in scores.items() if score.warning and not table.loc[name, "diag_elpd"]):
        table.loc[name, "diag_elpd"] = "doubtful refits"
    return table


def score_to_tree(score: Score) -> xr.DataTree:
    import xarray as xr

    arrays = {name: array for name in ARRAYS if (array := getattr(score, name, None)) is not None}
    numbers = {name: kind(value) for name, kind in NUMBERS.items() if (value := getattr(score, name, None)) is not None}
    attributes = numbers | {"warning": int(score.warning), OBSERVED: score.elpd_i.attrs[OBSERVED]}
    return xr.DataTree(xr.Dataset(attrs=attributes), {"score": xr.DataTree(xr.Dataset(arrays, attrs=attributes))})


def score_from_tree(tree: xr.DataTree) -> Score:
    from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

    group = tree["score"].to_dataset()
    fields: dict[str, Any] = {name: kind(group.attrs[name]) for name, kind in NUMBERS.items() if name in group.attrs}
    fields |= {name: group[name] for name in ARRAYS if name in group}
    fields["elpd_i"] = group["elpd_i"].assign_attrs({OBSERVED: group.attrs[OBSERVED]})
    kind = ELPDDataLOOKFold if "n_folds" in fields else ELPDDataLOO
    return kind(**{"good_k": None, "scale": "log", "warning": bool(group.attrs["warning"])} | fields)
