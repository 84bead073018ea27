"""The report of a trace."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from filbert.report.content import Report, Table
from filbert.report.plots import MAX_CHAINS, Plot, excerpt, layout, panels
from filbert.sampler.diagnosis import MAX_R_HAT, MIN_ESS, diagnose, summary

MAX_PANELS = 9
MAX_ENERGIES = 20_000
ALL_CLEAR = "No problems found: no divergences, and R-hat, effective sample size and tree depth are fine."
SUMMARY_NOTE = f"R-hat should be at most {MAX_R_HAT}, and each effective sample size (ESS) at least {MIN_ESS}."
TRACE_NOTE = (
    "Each colour is a chain. They should overlap in one even band, with no drift. Marks along the bottom are "
    "divergences."
)
RANK_NOTE = (
    "How each chain's ranks depart from those of all chains together. Chains that agree stay near zero, and dots mark "
    "where one strays too far."
)
ENERGY_NOTE = (
    "The two curves should be about as wide. If that of the transitions is much narrower, or a chain's BFMI is below "
    "0.3, the sampler reaches the tails only slowly."
)


def posterior_report(trace: xr.DataTree) -> Report:
    table, posterior = summary(trace), trace["posterior"].to_dataset()
    statistics, sizes, facts = trace["sample_stats"].to_dataset(), posterior.sizes, trace.attrs
    names, scalars = _telling(posterior, table)
    few = f" These are {len(names)} of {len(table):,} values: the worst of each variable first." * (
        len(names) < len(table)
    )
    few += f" Only the first {MAX_CHAINS} chains are shown." * (sizes["chain"] > MAX_CHAINS)
    shown = excerpt(posterior, scalars, statistics)
    energies = statistics[["energy"]].isel(chain=slice(MAX_CHAINS), draw=slice(MAX_ENERGIES))
    energy = xr.DataTree.from_dict({"sample_stats": energies})
    lines = {"trace": {"width": 0.6, "alpha": 0.7}}
    plots = [
        Plot("Trace", TRACE_NOTE + few, lambda az: az.plot_trace(shown, visuals=lines, **panels(names))),
        Plot("Ranks", RANK_NOTE, lambda az: az.plot_rank(shown, **panels(names))),
        Plot("Energy", ENERGY_NOTE, lambda az: az.plot_energy(energy, **layout(1, 1, 2.6))),
    ]
    lead = f"{sizes['chain']:,} × {sizes['draw']:,} draws{', so far' * bool(facts.get('interrupted'))}."
    flagged = {"r_hat": table["r_hat"] > MAX_R_HAT} | {name: table[name] < MIN_ESS for name in ("ess_bulk", "ess_tail")}
    tables = [Table("Summary", table, SUMMARY_NOTE, flagged)]
    plots = [plot for plot in plots if plot.title != "Ranks" or sizes["chain"] > 1]
    return Report("Posterior", lead, diagnose(trace, table), ALL_CLEAR, tables, plots, facts)


def prior_report(trace: xr.DataTree) -> Report:
    groups = [trace[name].to_dataset() for name in ("prior", "prior_predictive") if name in trace.children]
    draws = xr.merge(groups, compat="override", join="outer")
    table = summary(xr.DataTree.from_dict({"posterior": draws}))
    names, scalars = _telling(draws, table)
    shown = excerpt(draws, scalars)
    plot = Plot(
        "Distributions", "Check that these ranges are plausible.", lambda az: az.plot_dist(shown, **panels(names))
    )
    tables = [Table("Summary", table.loc[:, ~table.columns.str.match("ess|r_hat")])]
    lead = f"{draws.sizes['draw']:,} draws from the priors, and of the outcomes given those."
    return Report(
        "Prior", lead, [], "The draws are independent, so there is nothing to converge.", tables, [plot], trace.attrs
    )


def prediction_report(trace: xr.DataTree) -> Report:
    report = posterior_report(trace)
    titles = {"predictions": "Predictions", "posterior_predictive": "Posterior predictive"}
    tables = [
        Table(title, summary(xr.DataTree.from_dict({"posterior": trace[name].to_dataset()})))
        for name, title in titles.items()
        if name in trace.children
    ]
    return replace(report, title=tables[0].title, tables=[*tables, replace(report.tables[0], title="Posterior")])


def _telling(group: xr.Dataset, table: pd.DataFrame) -> tuple[list[str], list[NDArray[Any]]]:
    """The names and draws of the scalars to plot: of each variable in turn, the one with the least ESS."""
    arrays = [item.transpose("chain", "draw", ...).to_numpy() for item in group.data_vars.values()]
    counts = [array[0, 0].size for array in arrays]
    rows = pd.DataFrame({"variable": np.repeat(range(len(arrays)), counts), "ess": table["ess_bulk"].to_numpy()})
    rows["element"] = rows.groupby("variable").cumcount()
    rows = rows[table["sd"].to_numpy() > 0].sort_values("ess", kind="stable")
    rows["turn"] = rows.groupby("variable").cumcount()
    rows = rows.sort_values("turn", kind="stable").head(MAX_PANELS).sort_index()
    chosen = zip((arrays[at] for at in rows["variable"]), rows["element"], strict=True)
    scalars = [array[:, :, *np.unravel_index(element, array.shape[2:])] for array, element in chosen]
    return list(table.index[rows.index]), scalars
