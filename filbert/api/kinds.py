"""The kinds of job: how each is checked and run, and what its result shows."""

import functools
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from filbert import inference
from filbert.api.bodies import BatchBody, JobBody, SampleBody
from filbert.api.work import Work
from filbert.core.batches import PARTS, TRACES, Batch
from filbert.core.bundle import read_bundle
from filbert.core.errors import SamplingError, SamplingWarning, ServiceError, TraceError
from filbert.core.progress import Status
from filbert.core.scores import score_to_tree
from filbert.cpu.device import cpu_device
from filbert.evaluation.arguments import with_data
from filbert.evaluation.batch import batch
from filbert.evaluation.calibration import calibrate
from filbert.evaluation.items import items_of
from filbert.evaluation.prediction import log_likelihood, predict, sample_prior
from filbert.evaluation.scores import kfold, loo
from filbert.models.binding import BoundModel, bind
from filbert.models.points import initial_positions
from filbert.sampler.memory import Needs, require_room
from filbert.sampler.sampling import Sampling, can_resume, prepare
from filbert.sampler.trace import Names, build_trace, stored_nodes

# A turn lasts at least this long, and at least twice the time that it took to start and takes to end.
MIN_TURN_SECONDS = 0.25
CHECKPOINT_SHARE = 0.05


class PausedError(Exception):
    """The job has left a checkpoint, and goes on in a later turn."""


@dataclass
class Kind[B: JobBody](ABC):
    body: B
    work: Work

    @abstractmethod
    def check(self) -> None:
        """Refuse at submission what can be refused without compiling."""

    @abstractmethod
    def run(self) -> Any: ...

    def result(self) -> Any:
        """Of a job that has not finished, what there is so far."""
        if (path := self.work.folder / "result").exists():
            return read_bundle(path)
        raise ServiceError("The job has no result yet, or ended without one.", 409)


class Sample(Kind[SampleBody]):
    @functools.cached_property
    def bound(self) -> BoundModel:
        inputs = self.work.inputs
        return bind(*with_data(inputs.model(self.body.model), inputs.data(self.body.data)), self.body.coords)

    def checkpoint(self) -> Any:
        """One from another version is of no use, and the run then starts again."""
        path = self.work.folder / "checkpoint"
        return checkpoint if path.exists() and can_resume(checkpoint := read_bundle(path)) else None

    def check(self) -> None:
        prepare(self.bound, self.body)
        initial_positions(self.bound, self.body.init)

    def require_stored(self, wanted: list[str]) -> None:
        names = Names(self.bound.model)
        stored = (name for nodes in stored_nodes(self.bound, self.body).values() for name in nodes)
        for name in set(wanted).difference(*map(names.spellings, stored)):
            raise TraceError(f"The trace has no variable `{name}`.")

    def run(self) -> xr.DataTree:
        began = time.monotonic()
        sampling = Sampling(self.bound, self.body, self.checkpoint())
        self._advance(sampling, time.monotonic() - began)
        if sampling.is_finished:
            self.work.keep("checkpoint", sampling.checkpoint())  # for more draws
        run = sampling.result()
        for message in inference.run_warnings(self.bound, self.body, run):
            warnings.warn(message, SamplingWarning, stacklevel=1)
        return build_trace(self.bound, self.body, run)

    def _advance(self, sampling: Sampling, setup_seconds: float) -> None:
        work, orders, save_seconds = self.work, self.work.orders, 0.0
        began = saved = time.monotonic()
        work.report(Status.of(sampling.progress))
        while not sampling.is_finished and not orders.stop.is_set():
            now = time.monotonic()
            has_paid = now - began > max(MIN_TURN_SECONDS, 2 * (setup_seconds + save_seconds))
            leaves = orders.leave.is_set() or (orders.pause.is_set() and has_paid)
            is_due = now - saved > max(work.settings.checkpoint_seconds, save_seconds / CHECKPOINT_SHARE)
            if leaves or is_due or orders.save.is_set():
                orders.save.clear()
                work.keep("checkpoint", sampling.checkpoint())
                work.note({"saved": True, "progress": asdict(work.status)})
                save_seconds = (saved := time.monotonic()) - now
            if leaves:
                raise PausedError
            sampling.advance()
            work.report(Status.of(sampling.progress))

    def result(self) -> Any:
        if (self.work.folder / "result").exists() or (checkpoint := self.checkpoint()) is None:
            return super().result()
        try:
            run = Sampling(self.bound, self.body, checkpoint).result()
        except SamplingError:
            raise ServiceError("The job has no draws from after warm-up.", 409) from None
        return build_trace(self.bound, self.body, run)


class Evaluation(Kind[JobBody]):
    """One call of the function that the kind is named after. After a restart it begins again."""

    def check(self) -> None:
        self.work.inputs.arguments(self.body)

    def _report(self, done: int, total: int | None) -> None:
        self.work.report(Status(done, total))

    def _call(self, **arguments: Any) -> Any:
        if "progress" in type(self.body).model_fields:
            arguments |= {"progress": False, "cancelled": self.work.orders.stop, "report": self._report}
        return FUNCTIONS[self.body.kind](**self.work.inputs.arguments(self.body) | arguments)

    def run(self) -> Any:
        return result if isinstance(result := self._call(), xr.DataTree) else score_to_tree(result)


class Batched(Evaluation):
    """Its results are in the folder `batch`, from which it resumes."""

    body: BatchBody
    measured: int = 0  # the items that were done when the traces were last measured

    def check(self) -> None:
        arguments = self.work.inputs.arguments(self.body)
        items_of(arguments["model"], arguments["data"], self.body)

    def _report(self, done: int, total: int | None) -> None:
        super()._report(done, total)
        if self.body.keep_traces and done > 1.1 * self.measured:
            self.measured, size = done, sum(path.stat().st_size for path in (self.folder / TRACES).glob("*.nc"))
            require_room(Needs(size, 0), cpu_device().info)

    @property
    def folder(self) -> Path:
        return self.work.folder / "batch"

    def run(self) -> None:
        self._call(output=self.folder, scheduler=self.work.settings.scheduler)

    def result(self) -> Batch:
        if not any((self.folder / PARTS).glob("*.parquet")) and not (self.work.folder / "result").exists():
            raise ServiceError("No item of the batch has finished.", 409)
        return Batch.open(self.folder)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (sample_prior, predict, log_likelihood, loo, kfold, calibrate, batch)
}
KINDS: dict[str, type[Kind[Any]]] = dict.fromkeys(FUNCTIONS, Evaluation) | {"sample": Sample, "batch": Batched}
