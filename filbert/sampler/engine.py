"""Running the chains of one or more items side by side, through warm-up to their draws."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import FilbertError, PrecisionError, SamplingError
from filbert.core.settings import Settings
from filbert.graph.compile import Graphs, Precision
from filbert.sampler.accuracy import AccuracyCheck
from filbert.sampler.blas import one_thread
from filbert.sampler.chain import START_ATTEMPTS, STATISTICS
from filbert.sampler.drivers import DeviceTree, HostTree
from filbert.sampler.ensemble import Ensemble, Item
from filbert.sampler.estimate import side_costs
from filbert.sampler.plan import Plan
from filbert.sampler.run import Run
from filbert.sampler.start import failed_start
from filbert.sampler.warmup.schedule import Warmup
from filbert.shaders.geometry import BLOCK, SIZE


class Engine:
    """An item that fails has its error in `errors`, and the others go on."""

    def __init__(self, items: Sequence[Item], graphs: Graphs, settings: Settings, plan: Plan) -> None:
        started, self.items, self.settings, self.plan = time.perf_counter(), items, settings, plan
        self._counters, self._dispatches = plan.device.counters, plan.device.counters.dispatches
        works = {id(item.work): item.work for item in items}
        place = plan.info, plan.schedule, plan.precision, graphs.chains_each is not None
        costs = {key: side_costs(work, *place) for key, work in works.items()}
        real = Precision.F64.real if plan.tree == "host" else plan.precision.real
        self.ensemble = Ensemble(items, [costs[id(item.work)] for item in items], settings, real)
        self.warmup, self.field = Warmup(self.ensemble, settings), self.ensemble.field
        self.warmup.begin()
        operations = max(work.operations for work in works.values())
        self.driver = (HostTree if plan.tree == "host" else DeviceTree)(
            graphs, operations, self.ensemble, settings, plan
        )
        self.errors: dict[int, FilbertError] = {}
        self.running = np.ones(len(items), bool)
        self.seconds = np.zeros(len(items))  # each item's share of the time
        self._check = AccuracyCheck([item.bound for item in items], plan.precision, settings)
        self.setup_seconds = time.perf_counter() - started

    def advance(self) -> None:
        """Work for a moment."""
        started, field, running = time.perf_counter(), self.field, self.running.copy()
        self.driver.advance()
        draws, stops = field("draw").min(axis=1), field("orders.stop")[:, 0]
        if not draws.all():
            self._find_failed_starts()
        if (arrived := self.running & (draws >= stops)).any():
            self.running &= ~(arrived & (stops > field("orders.tune")[:, 0]))
            if (warming := np.flatnonzero(arrived & self.running)).size:
                self.driver.fetch()
                with one_thread():
                    for checked in self.warmup.update(warming):
                        self._check.inspect(checked)
                self.driver.send()
        self._collect_checks(wait=not self.running.any())
        self.seconds += running * ((time.perf_counter() - started) / max(int(running.sum()), 1))

    def fail(self, item: int, error: FilbertError) -> None:
        self.errors.setdefault(item, error)
        self.running[item], self.field("orders.stop")[item] = False, 0
        self.driver.send(["integers"])

    def _collect_checks(self, wait: bool) -> None:
        for item, error in self._check.failures(wait):
            self.fail(item, error)

    def _find_failed_starts(self) -> None:
        failed = (self.field("attempts") == START_ATTEMPTS) & (self.field("valid_starts") == 0)
        if (items := np.flatnonzero(failed.any(axis=1) & self.running)).size:
            self.driver.fetch()
        for item in items.tolist():
            bound, position = self.items[item].bound, self.field("tree.candidate.position")[item, failed[item].argmax()]
            may_retry = self.settings.precision == "auto" and self.plan.precision is not Precision.F64
            self.fail(item, PrecisionError("no start was found.") if may_retry else failed_start(bound, position))

    def saved(self) -> dict[str, NDArray[Any]]:
        """All that `restore` needs. Checks that are under way end first, so that none is lost."""
        self._collect_checks(wait=True)
        finished = (self.field("draw") - self.field("orders.tune")).max() // self.settings.thin
        return self.driver.saved(self.settings.kept_rows[0] + max(finished, 0)) | {"seconds": self.seconds.copy()}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """The settings may ask for more draws than they did."""
        self.driver.restore(saved)
        stops, tunes = self.field("orders.stop"), self.field("orders.tune")
        np.copyto(stops, tunes + self.settings.draws, where=stops > tunes)
        self.driver.send(["integers"])
        self.seconds[:] = saved["seconds"]
        self.running[:] = (self.field("draw") < tunes + self.settings.draws).any(axis=1)

    def results(self, seed: int, with_statistics: bool = True) -> list[Run | FilbertError]:
        """An item that is still running gives the draws that it has."""
        self._collect_checks(wait=True)
        self.driver.fetch(["reals"])
        positions, *others = self.driver.results(with_statistics or self.plan.precision is not Precision.F64)
        statistics = others[0] if others else positions[..., :0]
        return [
            self.errors.get(item) or self._result(item, seed, positions[item], statistics[item])
            for item in range(len(self.items))
        ]

    def _result(self, item: int, seed: int, positions: NDArray[Any], statistics: NDArray[Any]) -> Run | FilbertError:
        field, settings, bound = self.field, self.settings, self.items[item].bound
        tune, first = int(field("orders.tune")[item, 0]), settings.kept_rows[0]
        # All chains give the same number of draws, because stopping on time favours regions where trees are cheap.
        finished = (np.minimum(field("draw")[item] - tune, settings.draws)) // settings.thin
        if not (chains := np.flatnonzero(finished > 0)).size:
            return SamplingError("The run has no draws yet.")
        kept, last = chains if len(chains) < settings.chains else slice(None), first + finished[chains].min()
        rows = np.r_[:tune, first:last] if first > tune else slice(last)
        positions, statistics = positions[kept][:, rows, : bound.dimension], statistics[kept][:, rows]
        if not tune and self.plan.precision is not Precision.F64:
            scales = field("tree.trajectory.scales")[item, kept, : bound.dimension]
            if error := self._check.compare(bound, positions, statistics[..., STATISTICS.index("lp")], scales):
                return error
        facts = {
            "tuned_target_accept": float(field("step_size.target")[item, 0]),
            "tuned_tree_depth": int(field("orders.depth")[item, 0]),
            "matched_steps": int(field("step_size.matched_limit")[item, 0] > 0),
            "metric_rank": int(
                np.count_nonzero(self.ensemble.stretches[item, : BLOCK * field("tree.trajectory.blocks")[item].max()])
            ),
            "recentred": int(self.ensemble.groups[item, :, SIZE].sum()),
            "restarted_chains": int(self.ensemble.restarts[item]),
        }
        return Run(
            plan=self.plan,
            seed=seed,
            chains=chains,
            positions=positions,
            statistics=statistics,
            tune=tune,
            warmup_rows=min(first, tune),
            divergences=int(field("divergences")[item].sum()),
            too_deep=int(field("too_deep")[item].sum()),
            steps_taken=int(field("steps_taken")[item].sum()),
            was_interrupted=bool(self.running[item]),
            dispatches=self._counters.dispatches - self._dispatches,
            setup_seconds=self.setup_seconds / len(self.items),
            sampling_seconds=float(self.seconds[item]),
            facts=facts,
        )
