"""One model over many data sets, or many models over one, in chunks whose chains run side by side."""

import math
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from filbert.core.batches import SUCCEEDED, Batch, Record
from filbert.core.errors import FilbertError, SamplingWarning
from filbert.core.evaluation import LocalBatchOptions
from filbert.evaluation.arguments import with_data
from filbert.evaluation.binder import Binder
from filbert.evaluation.chunks import Results, Survey, Task, data_elements, failure, fit_chunk, survey
from filbert.evaluation.fits import FIRST_FOR_A_CORE, MAX_TOGETHER
from filbert.evaluation.items import Items, Reader, items_of
from filbert.evaluation.stores import FolderStore, MemoryStore
from filbert.evaluation.watch import Report, Watch
from filbert.evaluation.workers import Local, workers_at
from filbert.models.data.dimensions import Dimensions
from filbert.models.model import Model

CHUNK_SECONDS = 1.0  # below which a chunk on the CPU doubles
MAX_POSTPONED = 1000


def batch(
    model: Any,
    data: Any = None,
    *,
    cancelled: threading.Event | None = None,
    report: Report | None = None,
    **options: Any,
) -> Batch:
    """Fit a model to each data set of a list, a mapping or an iterator, or to the parts of one table that `by` splits.
    Or fit each of a list or a mapping of models to one data set.

    It takes `by`, `deadline`, `keep_traces`, `output`, `format`, `scheduler` and the options of `sample`.
    """
    given = LocalBatchOptions.of(options)
    items = items_of(model, data, given)
    store = MemoryStore(items, given) if given.output is None else FolderStore(items, given, given.output)
    settings, watch = given.model_copy(update={"seed": store.seed}), Watch(given.progress, cancelled, report)
    was_interrupted = False
    try:
        with closing(store), workers_at(given.scheduler, cancelled) as workers, watch.counting(items.count) as advance:
            _Runner(items, settings, store, workers, advance).run()
    except KeyboardInterrupt:
        if given.output is not None or not store.records:
            raise
        message = f"The batch was interrupted, and has the {len(store.records):,} items that were done."
        warnings.warn(message, SamplingWarning, stacklevel=2)
        was_interrupted = True
    if others := store.others:
        message = f"{given.output} also has {len(others):,} items of earlier runs, such as `{others[0]}`."
        warnings.warn(f"{message} They stay in its tables.", SamplingWarning, stacklevel=2)
    _warn(list(store.records.values()))
    (result := store.batch()).was_interrupted = was_interrupted
    return result


def _warn(records: list[Record]) -> None:
    if failed := [record for record in records if record["status"] != SUCCEEDED]:
        message = (
            f"{len(failed):,} of {len(records):,} items have no result. For `{failed[0]['item']}`: {failed[0]['error']}"
        )
        warnings.warn(message, SamplingWarning, stacklevel=3)
    if count := sum(bool(record.get("has_gaps")) for record in records):
        message = f"{count:,} of {len(records):,} items have missing outcomes, which were left out."
        warnings.warn(message, SamplingWarning, stacklevel=3)
    if count := sum(
        len((record.get("diagnosis") or "").splitlines()) > record.get("has_gaps", 0) for record in records
    ):
        message = f"{count:,} of {len(records):,} items need a second look. See the `diagnosis` column of `statuses`."
        warnings.warn(message, SamplingWarning, stacklevel=3)


class _Runner:
    def __init__(
        self,
        items: Items,
        options: LocalBatchOptions,
        store: MemoryStore,
        workers: Local,
        advance: Callable[[int], None],
    ) -> None:
        self.items, self.options, self.store, self.workers, self.advance = items, options, store, workers, advance
        self.surveys: dict[Model, Survey] = {}
        self.failures: list[Record] = []  # that the store does not have yet
        self.waiting: dict[int, Task] = {}  # by position
        self.postponed: list[Task] = []
        self.growth = FIRST_FOR_A_CORE

    def run(self) -> None:
        binder = Binder(self.items.model, self.options) if self.items.model else None
        for tasks, is_first in (self._tasks(), True), (self.postponed, False):
            calls = (
                (chunk, self.options, binder, is_first and len(self.postponed) < MAX_POSTPONED)
                for chunk in self._chunks(tasks)
            )
            for results in self.workers.results(fit_chunk, calls):
                self.postponed += [self.waiting.pop(position) for position in results.postponed]
                for record in results.records:
                    del self.waiting[record["position"]]
                self.growth = min(2 * self.growth, MAX_TOGETHER) if results.seconds < CHUNK_SECONDS else self.growth
                self._keep(results)
            self._keep(Results([]))

    def _keep(self, results: Results) -> None:
        results.records += self.failures
        self.failures = []
        if results.records:
            self.store.add(results)
            self.advance(len(results.records))

    def _tasks(self) -> Iterator[Task]:
        reader = Reader(self.options.coords, self.options.by)
        for position, (label, model, data) in enumerate(self.items.members):
            record = {"item": str(label), "position": position}
            try:
                dimensions = reader.read(*with_data(model, data))
                elements, is_done = data_elements(dimensions), self.store.has(record, dimensions)
            except FilbertError as error:
                self.failures.append(failure(record, error))
                continue
            if is_done:
                self.advance(1)
            elif problem := self._survey(dimensions):
                self.failures.append(failure(record, problem))
            else:
                yield Task(record, dimensions, elements, self.surveys[dimensions.model].plan)

    def _survey(self, dimensions: Dimensions) -> FilbertError | None:
        """The first item of a model that binds sets its plan, unless the store has one."""
        if (model := dimensions.model) not in self.surveys:
            count = min(self.items.count or MAX_TOGETHER, MAX_TOGETHER) if self.items.model else 1
            if isinstance(found := self.workers.call(survey, dimensions, count, self.options), FilbertError):
                return found
            self.surveys[model] = replace(found, plan=self.store.plan(model.source, found.plan))
        return None

    def _chunks(self, tasks: Iterable[Task]) -> Iterator[list[Task]]:
        """A GPU takes all that fit its memory. On the CPU, results come every second or two."""
        chunk, size = [], 0.0
        for task in tasks:
            typical = self.surveys[task.dimensions.model]
            share = math.ceil(self.items.count / self.workers.workers) if self.items.count else MAX_TOGETHER
            most = min(self.growth * typical.cores if typical.cores else MAX_TOGETHER, MAX_TOGETHER, share)
            size += typical.size * max(task.elements / typical.elements, 1)
            chunk.append(self.waiting.setdefault(task.record["position"], task))
            if len(chunk) >= most or size + typical.size > typical.budget:
                yield chunk
                chunk, size = [], 0.0
        if chunk:
            yield chunk
