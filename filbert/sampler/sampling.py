"""One run of the sampler, from a bound model to its draws on the unconstrained scale."""

import copy
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import FilbertError, PrecisionError, SettingsError
from filbert.core.settings import Settings, chosen_seed
from filbert.core.version import __version__
from filbert.graph.compile import Graphs
from filbert.graph.rewrites import rewritten
from filbert.models.binding import BoundModel
from filbert.models.points import initial_positions
from filbert.sampler.blas import one_thread
from filbert.sampler.chain import Chain
from filbert.sampler.engine import Engine
from filbert.sampler.ensemble import Item
from filbert.sampler.estimate import Workload
from filbert.sampler.memory import Needs, memory_needs, require_room
from filbert.sampler.plan import Plan, plan_sampling
from filbert.sampler.run import Run
from filbert.sampler.start import require_samplable
from filbert.sampler.trace import stored_nodes
from filbert.sampler.warmup.groups import find_groups

type Checkpoint = Mapping[str, NDArray[Any]]

# A checkpoint is the kernels' own memory, so it serves only the code that made it.
LAYOUT = f"{__version__} {Chain.layout}"


class Progress(NamedTuple):
    """`draws` and `divergences` are by chain. `tune` and `total` shrink if warm-up ends early."""

    draws: NDArray[Any]
    divergences: NDArray[Any]
    tune: int
    total: int


def reduced(bound: BoundModel) -> BoundModel:
    """A twin whose log density is quicker to compute. Its pointwise terms keep the original rows."""
    with one_thread():
        log_density = rewritten(bound.log_density)
    if log_density is bound.log_density:
        return bound
    twin = copy.copy(bound)
    vars(twin).pop("gradients", None)
    vars(twin).pop("density_graph", None)
    twin.log_density = log_density
    return twin


def prepare(bound: BoundModel, settings: Settings, work: Workload | None = None) -> tuple[Plan, Needs]:
    """Check that a run is possible, and choose its plan."""
    require_samplable(bound)
    work = work or Workload.of(bound, settings.chains)
    scalars = sum(node.size for nodes in stored_nodes(bound, settings).values() for node in nodes.values())
    plan = plan_sampling(work, settings)
    needs = memory_needs(work, settings, scalars, plan.info, plan.tree, plan.precision)
    require_room(needs, plan.info)
    return plan, needs


def can_resume(checkpoint: Checkpoint) -> bool:
    return bool(json.loads(str(checkpoint["run"]))["layout"] == LAYOUT)


class Sampling:
    """A run that works for a moment at a time.

    From a checkpoint it gives the draws of an unbroken run. Only `draws` may then differ in the settings.
    """

    def __init__(self, bound: BoundModel, settings: Settings, checkpoint: Checkpoint | None = None) -> None:
        self.bound, self.settings = reduced(bound), settings
        self._work, self._groups = Workload.of(self.bound, settings.chains), find_groups(bound)
        if checkpoint is None:
            self.seed = chosen_seed(settings.seed)
            self._start({})
            return
        if not can_resume(checkpoint):
            raise SettingsError("This checkpoint was made by another version of Filbert.")
        run = json.loads(str(checkpoint["run"]))
        self.seed = run["seed"]
        self._start(run["plan"], run["reason"])
        if "vectors" in checkpoint:
            self._engine.restore(checkpoint)

    def _start(self, choices: Mapping[str, str], reason: str | None = None) -> None:
        plan, _ = prepare(self.bound, self.settings.model_copy(update=choices), self._work)
        self.plan = replace(plan, reason=(reason or "{}").replace("{}", plan.reason))
        item = Item(self.bound, self._work, *self._groups, initial_positions(self.bound, self.settings.init), self.seed)
        self._engine = Engine([item], Graphs([self.bound.density_graph]), self.settings, self.plan)

    @property
    def is_finished(self) -> bool:
        return not self._engine.running[0]

    @property
    def progress(self) -> Progress:
        field = self._engine.field
        tune = int(field("orders.tune")[0, 0])
        return Progress(field("draw")[0], field("divergences")[0], tune, tune + self.settings.draws)

    def advance(self) -> None:
        self._engine.advance()
        self._handle_failure()

    def _handle_failure(self) -> None:
        """If the plan's own choice of precision fails its check, the run starts again in f64."""
        if error := self._engine.errors.get(0):
            if not (isinstance(error, PrecisionError) and self.settings.precision == "auto"):
                raise error
            self._start({"precision": "f64"}, "`mixed` failed its check. {}")

    def checkpoint(self) -> dict[str, NDArray[Any]]:
        """Plain arrays, which `numpy.savez` stores with no pickle."""
        engine = self._engine
        arrays = engine.saved()
        self._handle_failure()
        run = {"layout": LAYOUT, "seed": self.seed, "plan": self.plan.options, "reason": self.plan.reason}
        return (arrays if engine is self._engine else {}) | {"run": np.array(json.dumps(run))}

    def result(self) -> Run:
        """Before the end, the draws so far."""
        (result,) = self._engine.results(self.seed)
        if isinstance(result, FilbertError):
            raise result
        return result
