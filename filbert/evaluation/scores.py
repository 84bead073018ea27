"""Cross-validation: leave-one-out by importance sampling, with exact refits, and k-fold."""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold
from numpy.typing import NDArray

from filbert.core.errors import FilbertError, SamplingWarning, TraceError
from filbert.core.evaluation import KFoldOptions, LooOptions, ScoreOptions
from filbert.core.scores import Score
from filbert.core.settings import Settings
from filbert.evaluation.fit import Fit
from filbert.evaluation.fits import fit_each
from filbert.evaluation.pointwise import score_elements
from filbert.evaluation.units import Units
from filbert.evaluation.watch import Report, Watch
from filbert.graph.node import values_at
from filbert.models.binding import BoundModel
from filbert.models.model import ModelSource
from filbert.sampler.diagnosis import summary
from filbert.sampler.summaries import summarise
from filbert.sampler.trace import RECORDED_SETTINGS
from filbert.shaders.psis import ELPD, LPPD, PARETO_K

MIN_DRAWS = 25  # which leave five for the tail
MAX_GOOD_K = 0.7
REFIT_R_HAT = 1.05  # among so many scalars, a stricter limit would be passed by chance


def loo(
    model: ModelSource,
    trace: xr.DataTree,
    *,
    cancelled: threading.Event | None = None,
    report: Report | None = None,
    **options: Any,
) -> Score:
    """PSIS-LOO, as ArviZ's `ELPDDataLOO`. It needs no `log_likelihood` group, and little memory for many rows.

    It takes `var_names`, `joint`, `refit`, `max_refits`, `seed`, `device` and `progress`.
    """
    settings, fit = LooOptions.of(options), Fit(model, trace)
    units, draws = Units(fit.bound, fit.outcomes(settings.var_names, "LOO"), settings.joint), len(fit.points)
    if draws < MIN_DRAWS:
        raise TraceError(f"LOO needs at least {MIN_DRAWS} draws, and the trace has {draws}.")
    efficiency, watch = _relative_efficiency(fit), Watch(settings.progress, cancelled, report)
    tail = int(3 * math.sqrt(draws / efficiency)) if draws * efficiency > 225 else draws // 5
    with watch.counting(units.count) as advance:
        scores = _scores(units, fit.bound, np.ones(units.count, bool), fit.points, settings, tail, advance)
    good_k = min(1 - 1 / math.log10(draws), MAX_GOOD_K)
    elpd, k, is_doubtful = scores[:, ELPD].copy(), scores[:, PARETO_K].copy(), False
    if settings.refit and (count := min(np.count_nonzero(k > good_k), settings.max_refits)):
        worst = np.argsort(-k, kind="stable")[:count]
        elpd[worst], is_doubtful = _refit(fit, units, worst[:, None], settings, watch)
        k[worst] = 0.0
    if bad := np.count_nonzero(k > good_k):
        advice = "Raise `max_refits`" if settings.refit else "Pass `refit=True`"
        message = f"Pareto k is above {good_k:.2f} for {bad:,} of {units.count:,} observations, so LOO may be too high."
        warnings.warn(f"{message} {advice}, or use `kfold`.", SamplingWarning, stacklevel=2)
    return ELPDDataLOO(
        **_totals(units, elpd, scores[:, LPPD], draws),
        warning=bool(bad) or is_doubtful,
        good_k=good_k,
        pareto_k=units.labelled(k),
        p_loo_i=units.labelled(scores[:, LPPD] - elpd),
    )


def kfold(
    model: ModelSource,
    trace: xr.DataTree,
    *,
    cancelled: threading.Event | None = None,
    report: Report | None = None,
    **options: Any,
) -> Score:
    """K-fold cross-validation, as ArviZ's `ELPDDataLOOKFold`. The folds are fitted side by side, as the trace was.

    It takes `k`, `by`, `folds`, `var_names`, `joint`, `seed`, `device` and `progress`.
    """
    settings, fit = KFoldOptions.of(options), Fit(model, trace)
    units = Units(fit.bound, fit.outcomes(settings.var_names, "K-fold"), settings.joint)
    folds, elpd = units.folds(settings), np.empty(units.count)
    order = np.argsort(folds, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(folds))[:-1])
    elpd[order], is_doubtful = _refit(fit, units, members, settings, Watch(settings.progress, cancelled, report))
    lppd = _scores(units, fit.bound, np.ones(units.count, bool), fit.points, settings)[:, LPPD]
    return ELPDDataLOOKFold(
        **_totals(units, elpd, lppd, len(fit.points)),
        warning=is_doubtful,
        good_k=None,
        n_folds=len(members),
        p_kfold_i=units.labelled(lppd - elpd),
    )


def _relative_efficiency(fit: Fit) -> float:
    """As in ArviZ: the mean over the trace's scalars of the effective sample size of the mean, for each draw."""
    if fit.shape[0] == 1:
        return 1.0
    table = summary(fit.trace)
    # A constant counts as independent draws.
    return float(((table["sd"] / table["mcse_mean"]) ** 2 / len(fit.points)).fillna(1.0).mean())


def _totals(units: Units, elpd: NDArray[Any], lppd: NDArray[Any], draws: int) -> dict[str, Any]:
    with np.errstate(invalid="ignore"):
        spread = float(np.sqrt(units.count * elpd.var(ddof=units.count > 1)))
    return {
        "elpd": float(elpd.sum()),
        "se": spread,
        "p": float((lppd - elpd).sum()),
        "n_samples": draws,
        "n_data_points": units.count,
        "scale": "log",
        "elpd_i": units.identified(elpd),
    }


def _scores(
    units: Units,
    bound: BoundModel,
    chosen: NDArray[Any],
    points: NDArray[Any],
    settings: ScoreOptions,
    tail: int = 0,
    advance: Callable[[int], None] = lambda count: None,
) -> NDArray[Any]:
    blocks = ((block.log_likelihood(bound, bound is not units.bound), mask) for block, mask in units.masks(chosen))
    return np.concatenate(
        [score_elements(node, mask, points, settings.device, tail, advance) for node, mask in blocks if mask.any()]
    )


def _sampling(fit: Fit, settings: ScoreOptions) -> Settings:
    """Those of the trace. If `init` chose its mode, each chain starts where it ended, unless that is on a bound."""
    attributes, parameters = fit.trace["posterior"].attrs, fit.bound.parameters
    names = *RECORDED_SETTINGS, "seed", *(["tune"] if attributes.get("has_given_tune") else [])
    recorded = {name: np.asarray(attributes[name]).item() for name in names if name in attributes}
    if attributes.get("has_given_init"):
        ends, values = fit.points.reshape(*fit.shape, -1)[:, -1], [item.value for item in parameters.values()]
        frees = (free for end in ends for free in values_at([item.free for item in parameters.values()], end))
        if all(np.isfinite(free).all() for free in frees):
            recorded |= {
                "chains": len(ends),
                "init": [dict(zip(parameters, values_at(values, end), strict=True)) for end in ends],
            }
    return Settings.of({"seed": 0} | recorded | settings.model_dump(include={"device", "seed"}, exclude_none=True))


def _refit(
    fit: Fit, units: Units, folds: Sequence[NDArray[Any]] | NDArray[Any], settings: ScoreOptions, watch: Watch
) -> tuple[NDArray[Any], bool]:
    """The log predictive densities of each fold's units, which it lists in order, under a fit that drops their terms,
    and whether some fit cannot be trusted.
    """
    whole, sampling = fit.unconstrained, _sampling(fit, settings)

    def mask(fold: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(fold, minlength=units.count) > 0

    def bind(number: int) -> BoundModel:
        return BoundModel(fit.model, whole.dimensions, edits=units.without(mask(folds[number])))

    results, doubtful, keys = [], 0, [f"without {fold[0]}" for fold in folds]
    with watch.counting(len(folds)) as advance:
        for fold, result in zip(folds, fit_each(bind, keys, sampling, watch.cancelled), strict=True):
            if isinstance(result, FilbertError):
                raise result
            positions = result[1].positions
            results.append(_scores(units, whole, mask(fold), positions.reshape(-1, whole.dimension), settings)[:, LPPD])
            doubtful += bool(
                result[1].divergences or (summarise(positions.transpose(2, 0, 1))["r_hat"] > REFIT_R_HAT).any()
            )
            advance(1)
    if doubtful:
        message = f"{doubtful:,} of {len(folds):,} refits diverged, or have an R-hat above {REFIT_R_HAT}."
        warnings.warn(f"{message} Their scores may be off.", SamplingWarning, stacklevel=3)
    return np.concatenate(results), bool(doubtful)
