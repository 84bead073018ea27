"""The summary of a trace, and what it means in plain words."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from filbert.core.errors import TraceError
from filbert.sampler.summaries import COLUMNS, summarise

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

# Vehtari, Gelman, Simpson, Carpenter and Bürkner (arXiv:1903.08008) recommend these.
MAX_R_HAT = 1.01
MIN_ESS = 400
NAMED = 5
SAMPLE_DIMENSIONS = "chain", "draw"
JOINED_VALUES = 2**20  # up to which variables are summarised together, since each call has a cost
FORMS = {"ess": "{:.0f}", "r": "{:.3f}", "mcse": "{:.2g}"}  # by the first word of a column's name


def summary(trace: xr.DataTree, var_names: Sequence[str] | None = None) -> pd.DataFrame:
    """One row for each scalar, with ArviZ's row and column names. The numbers are not rounded."""
    import pandas as pd

    if "posterior" not in getattr(trace, "children", ()):
        raise TraceError("A summary needs a trace with a `posterior` group.")
    posterior = trace["posterior"]
    variables, labels, arrays = posterior.variables, [], []
    for name in [var_names] if isinstance(var_names, str) else dict.fromkeys(var_names or posterior.data_vars):
        if name not in posterior.data_vars or not set(SAMPLE_DIMENSIONS) <= set(variables[name].dims):
            raise TraceError(f"The trace has no variable `{name}` with chains and draws.")
        variable = variables[name].transpose(..., *SAMPLE_DIMENSIONS)
        if variable.dtype.kind not in "biuf":
            raise TraceError(f"The variable `{name}` holds {variable.dtype}, not real numbers. Choose others by name.")
        sizes = zip(variable.dims[:-2], variable.shape, strict=False)
        places = [variables[axis].to_numpy() if axis in variables else range(size) for axis, size in sizes]
        labels += row_labels(str(name), places)
        arrays.append(variable.to_numpy())
    if arrays and sum(array.size for array in arrays) <= JOINED_VALUES:
        arrays = [np.concatenate([array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:]) for array in arrays])]
    parts = [np.reshape([*summarise(array).values()], (len(COLUMNS), -1)) for array in arrays]
    return pd.DataFrame(np.hstack(parts).T if parts else None, labels, list(COLUMNS))


def row_labels(name: str, coordinates: Sequence[Iterable[Any]]) -> list[str]:
    """ArviZ's names for a variable's scalars in C order, from the labels of each of its dimensions."""
    texts = [[f"{label}" for label in labels] for labels in coordinates]
    return [f"{name}[{', '.join(place)}]" if place else name for place in itertools.product(*texts)]


def format_summary(table: pd.DataFrame, max_rows: int | None = None) -> str:
    """The summary as text. A table longer than `max_rows` keeps the first elements of each variable."""
    rank = table.groupby(table.index.str.replace(r"(?s)\[.*", "", regex=True)).cumcount()
    last_rank = np.sort(rank)[max_rows] - 1 if max_rows and len(table) > max_rows else len(table)
    shown = table[rank <= max(last_rank, 0)]
    forms = [FORMS.get(name.partition("_")[0], "{:.4g}").format for name in table.columns]
    more = f"\n… and {len(table) - len(shown):,} more rows, which --all-rows prints."
    return shown.to_string(formatters=forms) + (more if len(shown) < len(table) else "")


def divergence_advice(count: int, total: int) -> str:
    return (
        f"{count:,} of {total:,} transitions diverged, so the draws may miss part of the posterior. "
        "Raise target_accept, or reparameterise: a hierarchical model often needs its non-centred form."
    )


def depth_advice(count: int, total: int) -> str:
    return (
        f"{count:,} of {total:,} trees reached the depth limit, so the chains move slowly. "
        "Centre and scale the predictors, tighten vague priors, or raise max_tree_depth."
    )


def diagnose(trace: xr.DataTree, table: pd.DataFrame | None = None) -> list[str]:
    """A sentence or two for each problem with a trace. Pass its summary as `table` if you have it."""
    table = summary(trace) if table is None else table
    diverging, too_deep = (trace["sample_stats"][name] for name in ("diverging", "reached_max_treedepth"))
    counts = Counts(
        trace["posterior"].sizes["chain"],
        diverging.size,
        int(diverging.sum()),
        int(too_deep.sum()),
        trace.attrs.get("missing_outcomes", 0),
    )
    return findings_from(counts, list(table.index), {name: table[name].to_numpy() for name in table.columns})


class Counts(NamedTuple):
    chains: int
    transitions: int
    divergences: int
    too_deep: int
    missing: int


def findings_from(counts: Counts, labels: Sequence[str], columns: Mapping[str, NDArray[Any]]) -> list[str]:
    """`diagnose`, from the rows' labels and the columns of a summary."""
    findings = [f"Missing outcomes were left out: {counts.missing:,} in all."] if counts.missing else []
    for count, advice in (counts.divergences, divergence_advice), (counts.too_deep, depth_advice):
        findings += [advice(count, counts.transitions)] if count else []
    varies, r_hat = columns["sd"] != 0, columns["r_hat"]
    if (mixed_badly := varies & (r_hat > MAX_R_HAT)).any():
        findings.append(
            f"The chains disagree: R-hat is above {MAX_R_HAT} for {_listing(labels, r_hat, mixed_badly, -1, '.3f')}. "
            "Take more draws. If that does not help, the posterior has several modes, or the data and priors do not "
            "pin these down."
        )
    ess = np.fmax(np.fmin(columns["ess_bulk"], columns["ess_tail"]), 0)
    if (few := varies & (ess < MIN_ESS)).any():
        findings.append(
            f"Estimates are rough: the effective sample size is below {MIN_ESS} for "
            f"{_listing(labels, ess, few, 1, '.0f')}. Take more draws."
        )
    if counts.chains == 1:
        findings.append("With one chain there is no R-hat, so nothing shows whether it found the whole posterior.")
    return findings


def _listing(labels: Sequence[str], values: NDArray[Any], chosen: NDArray[Any], direction: int, form: str) -> str:
    rows = np.flatnonzero(chosen)[np.argsort(direction * values[chosen], kind="stable")]
    shown = ", ".join(f"{labels[row]} ({values[row]:{form}})" for row in rows[:NAMED])
    return shown + (f" and {len(rows) - NAMED:,} more" if len(rows) > NAMED else "")
