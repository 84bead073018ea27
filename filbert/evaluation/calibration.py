"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, arXiv:1804.06788).

Where data is simulated from a prior draw, that draw's rank among the posterior draws is uniform. The log likelihood
is ranked too, since it shows a posterior that ignores data (Modrák et al., arXiv:2211.02383).
"""

import functools
import operator
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from filbert.core.errors import FilbertError, ModelError, SamplingWarning, SettingsError
from filbert.core.evaluation import CalibrationOptions
from filbert.core.settings import Placement, chosen_seed
from filbert.cpu.device import cpu_device
from filbert.evaluation.arguments import with_data
from filbert.evaluation.binder import Bound
from filbert.evaluation.compute import simulate
from filbert.evaluation.fits import fit_each
from filbert.evaluation.prediction import require_generative
from filbert.evaluation.watch import Report, Watch
from filbert.graph.compile import evaluate
from filbert.graph.node import Node, values_at
from filbert.graph.routines.random import derived_seed
from filbert.models import syntax
from filbert.models.binding import BoundModel, read_data
from filbert.models.calls import match_arguments
from filbert.models.data.inputs import DataSource
from filbert.models.model import Model, ModelSource, as_model
from filbert.models.observations import Edit
from filbert.models.simulation import Lenient, Simulation
from filbert.sampler.run import Run
from filbert.sampler.trace import assemble, origin_attributes, stored_nodes

MAX_RANK, MIN_SPACING = 99, 10  # of the draws that a rank counts, which must be nearly independent
CUTS = 20  # the ranks' CDF is tested at the points between so many bins
TIE = 1e-12  # relative, so that constants tie whatever their rounding


def calibrate(
    model: ModelSource,
    data: DataSource = None,
    simulator: ModelSource | None = None,
    *,
    cancelled: threading.Event | None = None,
    report: Report | None = None,
    **options: Any,
) -> xr.DataTree:
    """Fit the model to many data sets from its own prior, or from that of `simulator`, and test the ranks.

    `data` gives the predictors. It takes `simulations`, `level` and the options of `sample`.
    """
    given = CalibrationOptions.of(options)
    seed = chosen_seed(given.seed)
    settings = given.model_copy(update={"seed": seed, "save_warmup": False})
    parsed, data = with_data(model, data)
    study = _Study(parsed, as_model(simulator or parsed), data, settings, seed)
    keys = [f"simulation {number}" for number in range(settings.simulations)]
    ranks, errors, runs = {}, [], []
    with Watch(settings.progress, cancelled, report).counting(len(keys)) as advance:
        for number, result in enumerate(fit_each(study.bind, keys, settings, cancelled)):
            if isinstance(result, FilbertError):
                errors.append(result)
            else:
                ranks[number] = study.ranks(number, *result)
                runs.append((result[1].plan, bool(result[1].divergences)))
            advance(1)
    if len(errors) > len(ranks):
        raise type(errors[0])(f"{len(errors):,} of {len(keys):,} simulations cannot be fitted. The first: {errors[0]}")
    if errors:
        message = f"{len(errors):,} of {len(keys):,} simulations were left out. The first: {errors[0]}"
        warnings.warn(message, SamplingWarning, stacklevel=2)
    attributes = origin_attributes(runs[0][0]) | {
        "seed": seed,
        "level": settings.level,
        "simulations": len(keys),
        "failed_fits": len(errors),
        "divergent_fits": sum(diverged for _, diverged in runs),
        "max_rank": study.max_rank,
    }
    return _result(ranks, study.labels, attributes)


class _Study:
    def __init__(
        self, model: Model, simulator: Model, data: DataSource, settings: CalibrationOptions, seed: int
    ) -> None:
        for each in model, simulator:
            _require_simulable(each)
        if not (outcomes := set(model.outcomes.values())) or outcomes - set(simulator.outcomes.values()):
            raise ModelError("Calibration needs a model with outcomes, all of which the simulator has too.")
        self.model, self.settings, self.seed = model, settings, seed
        self.dimensions = read_data(model, data, settings.coords, partial=True)
        simulation = Simulation(Lenient(simulator, read_data(simulator, data, settings.coords, partial=True)), seed)
        variables, drawn = simulation.run([*simulator.stored, *outcomes])
        nodes = [*variables.values(), *drawn.values()]
        values, _ = simulate(simulation, nodes, np.empty((settings.simulations, 0)), Placement(device=settings.device))
        self.truth = dict(zip(variables, values, strict=False))
        self.outcomes = dict(zip(drawn, values[len(variables) :], strict=True))
        self.max_rank = max(min(MAX_RANK, settings.chains * settings.kept_rows[1] // MIN_SPACING), 1)
        self.labels: list[str] = []

    def bind(self, number: int, constrained: bool = False) -> BoundModel:
        edits = {name: Edit(values=values[number]) for name, values in self.outcomes.items()}
        return BoundModel(self.model, self.dimensions, constrained, edits)

    def ranks(self, number: int, bound: BoundModel, run: Run) -> NDArray[Any]:
        """Of each true scalar among evenly spaced draws. Ties are broken at random."""
        stored = stored_nodes(bound, self.settings)["posterior"]
        shared = {
            name: node
            for name, node in stored.items()
            if name in self.truth and self.truth[name].shape[1:] == node.lengths
        }
        if not shared:
            raise SettingsError("The simulator has none of the model's variables, so there is nothing to rank.")
        nodes, truths = list(shared.values()), [self.truth[name][number] for name in shared]
        if has_all := all(
            name in self.truth and self.truth[name].shape[1:] == item.value.lengths
            for name, item in bound.parameters.items()
        ):
            point = np.concatenate([self.truth[name][number].ravel() for name in bound.parameters])
            nodes.append(_log_likelihood(bound))
            truths += values_at([_log_likelihood(self.bind(number, constrained=True))], point)
        self.labels = (
            self.labels
            or Bound.of(bound, self.settings.model_copy(update={"var_names": list(shared)})).labels
            + ["log likelihood"] * has_all
        )
        positions = run.positions.reshape(-1, bound.dimension)
        spaced = positions[np.linspace(0, len(positions) - 1, self.max_rank).astype(int)]
        draws = np.hstack([value.reshape(len(spaced), -1) for value in evaluate(nodes, spaced, cpu_device())])
        truth = np.concatenate([np.ravel(value) for value in truths])
        ties = np.isclose(draws, truth, rtol=TIE, atol=0)
        random = np.random.default_rng(derived_seed(self.seed, "ties", number))
        return np.asarray(((draws < truth) & ~ties).sum(axis=0) + random.integers(ties.sum(axis=0) + 1))


def _log_likelihood(bound: BoundModel) -> Node:
    return functools.reduce(operator.add, (item.term.total for item in bound.observations.values()))


def _require_simulable(model: Model) -> None:
    require_generative(model, "Calibration")
    for statement in model.outcomes:
        call = statement.distribution
        assert isinstance(call, syntax.Call)
        if weight := match_arguments(call, {}).get("weight"):
            raise weight.place.error("calibration cannot simulate data whose log density has a `weight`.")
        for item in call.walk():
            if isinstance(item, syntax.Call) and item.function == "Censored" and item is not call:
                raise item.place.error("for calibration, `Censored` must be the outermost distribution.")


def _p_values(ranks: NDArray[Any], max_rank: int) -> NDArray[Any]:
    """Exact binomial tests of the ranks' CDF at several points, with Bonferroni's bound over points and columns."""
    cuts = np.unique(np.ceil(np.arange(1, CUTS) * (max_rank + 1) / CUTS).clip(max=max_rank))[:, None]
    below, law = (ranks[:, None] < cuts).sum(axis=0), stats.binom(len(ranks), cuts / (max_rank + 1))
    return np.asarray(np.minimum(2 * below.size * np.minimum(law.cdf(below), law.sf(below - 1)).min(axis=0), 1.0))


def _result(by_number: Mapping[int, NDArray[Any]], labels: list[str], attributes: dict[str, Any]) -> xr.DataTree:
    ranks = np.stack(list(by_number.values()))
    p_values = _p_values(ranks, attributes["max_rank"])
    attributes["passed"] = int(p_values.min() > attributes["level"])
    arrays = {"rank": (("simulation", "quantity"), ranks), "p_value": ("quantity", p_values)}
    levels = (ranks[None] + 0.5) / (attributes["max_rank"] + 1)
    groups = {
        "ranks": xr.Dataset(arrays, {"simulation": list(by_number), "quantity": labels}, attributes),
        "prior_sbc": xr.Dataset(
            {"rank": (("chain", "draw", "quantity"), levels)},
            {"chain": [0], "draw": list(by_number), "quantity": labels},
            attributes,
        ),
    }
    return assemble(groups, attributes)
