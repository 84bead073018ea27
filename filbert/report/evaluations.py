"""The reports of cross-validation, comparisons, calibration and batches."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from filbert.core.batches import SUCCEEDED, Batch
from filbert.core.scores import score_from_tree
from filbert.report.content import Report, Table
from filbert.report.plots import Plot, layout, panels
from filbert.sampler.diagnosis import MAX_R_HAT, MIN_ESS

MAX_PANELS, MAX_POINTS, WORST_ROWS, NAMED = 9, 5000, 20, 5
# A difference in elpd below this, or below two standard errors, is no evidence.
MIN_DIFFERENCE = 4


def score_report(tree: xr.DataTree) -> Report:
    score, group = score_from_tree(tree), tree["score"].to_dataset()
    is_loo = "pareto_k" in group
    name = "loo" if is_loo else "kfold"
    totals = pd.DataFrame({"estimate": [score.elpd, score.p], "se": [score.se, np.nan]}, [f"elpd_{name}", f"p_{name}"])
    rows = (group if group.sizes else group.expand_dims("observation")).to_dataframe().reset_index()
    worst = rows.sort_values("pareto_k" if is_loo else "elpd_i", ascending=not is_loo).head(WORST_ROWS)
    note = "A higher elpd means better predictions of unseen rows. p is the effective number of parameters."
    tables, findings, plots = [Table("Score", totals, note)], [], []
    if is_loo:
        if count := np.count_nonzero(rows["pareto_k"] > score.good_k):
            findings.append(
                f"Pareto k is above {score.good_k:.2f} for {count:,} of {len(rows):,} observations, so the elpd may be "
                "too high. Refit those rows, or use k-fold."
            )
        flagged = {"pareto_k": worst["pareto_k"] > score.good_k}
        tables.append(Table("The most influential observations", worst.reset_index(drop=True), flagged=flagged))
        plots.append(_pareto_plot(score, rows["pareto_k"].to_numpy()))
    else:
        tables.append(Table("The observations that are predicted worst", worst.reset_index(drop=True)))
    if score.warning and not findings:
        findings.append("Some refits diverged or did not mix, so the elpd may be off.")
    title = "Leave-one-out cross-validation" if is_loo else f"{score.n_folds:,}-fold cross-validation"
    lead = f"{score.n_data_points:,} observations, and {score.n_samples:,} draws."
    all_clear = "Every Pareto k is low enough for the estimate to be trusted." if is_loo else "Every fold was fitted."
    return Report(title, lead, findings, all_clear, tables, plots)


def _pareto_plot(score: Any, k: Any) -> Plot:
    def draw(az: Any) -> Any:
        from matplotlib import pyplot

        figure, axes = pyplot.subplots(**layout(1, 1, 2.6)["figure_kwargs"])
        spaced = np.arange(0, len(k), len(k) // MAX_POINTS + 1)
        shown = np.union1d(spaced, np.argsort(-k)[:MAX_POINTS])
        axes.scatter(shown, k[shown], 8, np.where(k[shown] > score.good_k, "C1", "C0"))
        axes.axhline(score.good_k, color="grey", linestyle="--", linewidth=1)
        axes.set(xlabel="Observation", ylabel="Pareto k")
        return figure

    return Plot("Pareto k", "Above the line, leaving a row out changes the posterior too much to estimate.", draw)


def comparison_report(table: pd.DataFrame) -> Report:
    best, gaps = table.index[0], table["elpd_diff"].abs()[1:]
    close = gaps.index[gaps < np.maximum(MIN_DIFFERENCE, 2 * table["dse"][1:])]
    findings = [
        f"The data cannot tell {name} from {best}: the difference is small, or within its error." for name in close
    ]
    if "diag_elpd" in table:
        doubtful = table.index[table["diag_elpd"].astype(bool)]
        findings += [
            f"The score of {name} may be off: a Pareto k is too high, or a refit diverged or did not mix."
            for name in doubtful
        ]
    note = "The best comes first. dse is the standard error of the difference from it."
    size = layout(1, 1, 1 + 0.4 * len(table))
    plot = Plot(
        "Scores",
        "Each elpd less the best one's, with the standard error of that difference.",
        lambda az: az.plot_compare(table, **size),
    )
    lead, all_clear = f"{len(table):,} models.", f"{best} predicts clearly better than the others."
    return Report("Comparison", lead, findings, all_clear, [Table("Comparison", table, note)], [plot])


def calibration_report(tree: xr.DataTree) -> Report:
    ranks, facts = tree["ranks"].to_dataset(), tree["ranks"].attrs
    levels = (ranks["rank"].to_numpy() + 0.5) / (facts["max_rank"] + 1)
    table = pd.DataFrame({"p_value": ranks["p_value"], "mean_rank": levels.mean(axis=0)}, ranks["quantity"].to_numpy())
    order, failed = np.argsort(table["p_value"].to_numpy(), kind="stable"), table["p_value"] <= facts["level"]
    names, findings = list(table.index[order]), []
    if count := failed.sum():
        listing = ", ".join(names[: min(count, NAMED)]) + (f" and {count - NAMED:,} more" if count > NAMED else "")
        findings.append(
            f"Calibration fails: the ranks are not uniform for {listing}. The model is not the one that made the "
            "data, or its draws are biased."
        )
    for key, words in ("failed_fits", "failed, and were left out"), ("divergent_fits", "had divergences"):
        findings += [f"{facts[key]:,} of {facts['simulations']:,} fits {words}."] * bool(facts[key])
    shown = {str(at): (("chain", "draw"), levels[None, :, column]) for at, column in enumerate(order[:MAX_PANELS])}
    excerpt = xr.DataTree.from_dict({"prior_sbc": xr.Dataset(shown)})
    note = "How the ranks of the true values depart from uniform. They should stay near zero."
    note += f" These are the {MAX_PANELS} with the lowest p-values." * (len(table) > MAX_PANELS)
    options = {"visuals": {"xlabel": {"text": "Rank"}, "ylabel": False, "p_value_text": False}}
    plot = Plot("Ranks", note, lambda az: az.plot_ecdf_pit(excerpt, **options, **panels(names[:MAX_PANELS])))
    note = "The p-values allow for the number of quantities. The mean rank should be near 0.5."
    lead = f"{facts['simulations']:,} simulated data sets. The test {'passes' if facts['passed'] else 'fails'}."
    all_clear = f"Calibration passes: no quantity's ranks depart from uniform at the level {facts['level']:g}."
    tables = [Table("Tests", table, note, {"p_value": failed})]
    return Report("Simulation-based calibration", lead, findings, all_clear, tables, [plot], facts)


def batch_report(batch: Batch) -> Report:
    statuses, findings = batch.statuses, []
    failed, doubtful = statuses["status"] != SUCCEEDED, statuses["diagnosis"].fillna("") != ""
    for rows, words, column in (failed, "have no result", "error"), (doubtful, "need a second look", "diagnosis"):
        for first in statuses[rows].head(1).to_dict("records"):
            findings.append(f"{rows.sum():,} of {len(rows):,} items {words}. For {first['item']}: {first[column]}")
    flagged = {"status": failed, "r_hat": statuses["max_r_hat"] > MAX_R_HAT, "ess": statuses["min_ess"] < MIN_ESS}
    items = statuses.assign(notes=statuses["error"].fillna(statuses["diagnosis"])).drop(columns=["error", "diagnosis"])
    items = items.rename(columns={"max_r_hat": "r_hat", "min_ess": "ess"})
    means: Any = batch.table.reindex(columns=["variable", "mean"]).groupby("variable", sort=False)["mean"]
    across = means.agg(items="count", lowest="min", median="median", highest="max").rename_axis(None)
    tables = [
        Table("Posterior means across items", across),
        Table(
            "Items",
            items,
            "Each has its highest R-hat and its lowest ESS.",
            flagged | {"divergences": items["divergences"] > 0},
        ),
    ]
    lead = f"{len(batch):,} items, of which {(~failed).sum():,} succeeded."
    return Report(
        "Batch", lead, findings, "No item has a problem.", tables, [_means_plot(means, across)] * bool(len(across))
    )


def _means_plot(means: Any, across: pd.DataFrame) -> Plot:
    def draw(az: Any) -> Any:
        from matplotlib import pyplot

        names = list(across["items"].nlargest(MAX_PANELS).index)
        figure = pyplot.figure(**(options := panels(names))["figure_kwargs"])
        columns = min(options["col_wrap"], len(names))
        for at, name in enumerate(names):
            axes, values = figure.add_subplot(-(-len(names) // columns), columns, at + 1), means.get_group(name)
            axes.hist(values[np.isfinite(values)], 30)
            axes.set_title(options["labeller"].var_name_to_str(str(at)))
        return figure

    return Plot("Means", "How the posterior means of some variables vary from item to item.", draw)
