"""Fitting and summarising some items of a batch together. It runs in the caller's process, or on a Dask worker."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from filbert.core.batches import FAILED, SUCCEEDED, TIMED_OUT, Record, table_schema
from filbert.core.errors import DeadlineError, FilbertError, encodable
from filbert.core.evaluation import BatchOptions
from filbert.cpu.device import cpu_device
from filbert.evaluation.binder import Binder, Bound
from filbert.evaluation.fits import CPU_BYTES, fit_bytes, memory_budget
from filbert.evaluation.summaries import summarise_fits
from filbert.evaluation.watch import stop_if
from filbert.models.binding import BoundModel
from filbert.models.data.dimensions import Dimensions
from filbert.sampler.batch import plan_batch, sample_many
from filbert.sampler.diagnosis import Counts, findings_from
from filbert.sampler.engine import Engine
from filbert.sampler.memory import Needs, require_room
from filbert.sampler.run import Run
from filbert.sampler.start import require_samplable
from filbert.sampler.summaries import COLUMNS
from filbert.sampler.trace import build_trace

if TYPE_CHECKING:
    import xarray as xr

# The last few items are put off once they have taken longer than this, and than all that have finished beside them.
PATIENCE_SECONDS, SLOW_SHARE = 2.0, 0.25
SMALL_ELEMENTS = 4096
SCHEMA = table_schema(COLUMNS)


@dataclass(frozen=True)
class Task:
    """`record` names the item. `plan` has the settings that place it."""

    record: Record
    dimensions: Dimensions
    elements: int  # of its data
    plan: Mapping[str, str]


@dataclass
class Results:
    """`postponed` has the positions of slow items, which have no record yet."""

    records: list[Record]
    table: pa.Table = field(default_factory=SCHEMA.empty_table)
    traces: dict[str, xr.DataTree] = field(default_factory=dict)
    postponed: list[int] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class Survey:
    """What a typical item says of the batch, on a machine that will run it."""

    plan: Mapping[str, str]
    cores: int | None  # unless it runs on a GPU
    budget: int  # bytes for a chunk
    size: int  # bytes for this item
    elements: int  # of its data


class _Postponed(FilbertError):
    pass


def failure(record: Record, error: FilbertError) -> Record:
    message = encodable(str(error))
    return record | {"status": TIMED_OUT if isinstance(error, DeadlineError) else FAILED, "error": message}


def data_elements(dimensions: Dimensions) -> int:
    return 1 + sum(dimensions.column(name).values.size for name in dimensions.model.data)


def survey(dimensions: Dimensions, count: int, options: BatchOptions) -> Survey | FilbertError:
    try:
        bound = Bound.of(BoundModel(dimensions.model, dimensions), options)
        require_samplable(bound.model)
        size = fit_bytes(bound.model, len(bound.labels), options)
    except FilbertError as error:
        return error
    plan = plan_batch(bound.model, count, options)
    # Each worker has a GPU of its own, so a number stays only if it was asked for.
    device = options.device if ":" in options.device else plan.info.id.partition(":")[0]
    cores = plan.info.max_threads if plan.info.kind == "cpu" else None
    return Survey(plan.options | {"device": device}, cores, memory_budget(plan.info), size, data_elements(dimensions))


def fit_chunk(
    tasks: Sequence[Task],
    options: BatchOptions,
    binder: Binder | None,
    may_postpone: bool,
    cancelled: threading.Event | None = None,
) -> Results:
    """`options` has a seed. `binder` is for a model that all share, and in one process it serves chunk after chunk."""
    started, results, fits = time.perf_counter(), Results([]), list[tuple[Task, Bound, Run]]()
    assert options.seed is not None

    def poll(engine: Engine) -> None:
        stop_if(cancelled)
        if may_postpone:
            _postpone_slow(engine)

    for pairs in _bind(tasks, options, binder, results):
        bounds, keys = [bound.model for _, bound in pairs], [task.record["item"] for task, _ in pairs]
        settings = options.model_copy(update=pairs[0][0].plan)
        plan = plan_batch(bounds[0], len(bounds), settings)
        deadline = options.deadline or math.inf
        runs = sample_many(bounds, keys, settings, options.seed, plan, deadline, poll, options.keep_traces)
        for (task, bound), run in zip(pairs, runs, strict=True):
            if isinstance(run, _Postponed):
                results.postponed.append(task.record["position"])
            elif isinstance(run, FilbertError):
                results.records.append(failure(task.record, run))
            else:
                fits.append((task, bound, run))
    if fits:
        _add_successes(fits, options, results)
    results.seconds = time.perf_counter() - started
    return results


def _bind(
    tasks: Sequence[Task], options: BatchOptions, binder: Binder | None, results: Results
) -> list[list[tuple[Task, Bound]]]:
    """The items that share each plan. Those with far more data go later, since all in a group keep one pace."""
    by_plan = defaultdict(list)
    for task in tasks:
        try:
            bound = (binder or Binder(task.dimensions.model, options)).bind(task.dimensions)
            if (size := 8 * len(bound.labels) * options.chains * options.kept_rows[1]) > CPU_BYTES:
                require_room(Needs(0, size), cpu_device().info)
        except FilbertError as error:
            results.records.append(failure(task.record, error))
        else:
            by_plan[(task.elements // SMALL_ELEMENTS).bit_length() // 2, *task.plan.values()].append((task, bound))
    return [by_plan[key] for key in sorted(by_plan)]


def _postpone_slow(engine: Engine) -> None:
    running = engine.running
    if running.mean() <= SLOW_SHARE and engine.seconds[running].sum() > max(
        PATIENCE_SECONDS, engine.seconds[~running].sum()
    ):
        for item in np.flatnonzero(running).tolist():
            engine.fail(item, _Postponed())


def _add_successes(fits: Sequence[tuple[Task, Bound, Run]], options: BatchOptions, results: Results) -> None:
    summaries = summarise_fits([(bound, run) for _, bound, run in fits])
    for (task, bound, run), summary in zip(fits, summaries, strict=True):
        results.records.append(task.record | _status(bound, run, summary, options))
        if options.keep_traces:
            results.traces[task.record["item"]] = build_trace(bound.model, options, run)
    items = [task.record["item"] for task, bound, _ in fits for _ in bound.labels]
    variables = [label for _, bound, _ in fits for label in bound.labels]
    results.table = pa.table([items, variables, *np.ascontiguousarray(np.concatenate(summaries).T)], SCHEMA)


def _status(bound: Bound, run: Run, summary: NDArray[Any], options: BatchOptions) -> Record:
    columns = dict(zip(COLUMNS, summary.T, strict=True))
    counts = Counts(options.chains, options.chains * options.draws, run.divergences, run.too_deep, bound.missing)
    ess = np.fmin(columns["ess_bulk"], columns["ess_tail"])
    return {
        "status": SUCCEEDED,
        "diagnosis": "\n".join(findings_from(counts, bound.labels, columns)) or None,
        "has_gaps": bool(bound.missing),  # which is one of the findings
        "divergences": run.divergences,
        "max_r_hat": float(np.fmax.reduce(columns["r_hat"])),
        "min_ess": float(np.fmin.reduce(ess)),
        "seconds": run.sampling_seconds,
    }
