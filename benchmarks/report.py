"""The table and the chart of `docs/performance.md`, from the results that are kept for each machine."""

import json
import re
from pathlib import Path
from statistics import geometric_mean

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).parent / "results"
COLUMNS = {
    "seconds": "seconds",
    "speed": "ESS/s, or fits/s",
    "steps_per_ess": "gradients per effective draw",
    "step_microseconds": "µs per gradient",
    "r_hat": "R-hat",
    "diverging": "share diverging",
    "cold_seconds": "cold seconds",
}


def number(name, value):
    if value is None:
        return ""
    return f"{value:.3f}" if name == "r_hat" else f"{float(f'{value:.3g}'):,.10g}"


def times(ratio):
    return f"{ratio:.{1 if ratio >= 0.1 else 2}f}×"


def speed(item):
    return item.get("fits_per_second") or item["ess_per_second"]


def leads(results):
    """For each workload, Filbert's ESS/s over the best peer's."""
    speeds = [(item["workload"], item["sampler"], speed(item)) for item in results if "failure" not in item]
    ours = {workload: rate for workload, sampler, rate in speeds if sampler == "filbert"}
    best = {
        workload: rate
        for workload, sampler, rate in sorted(speeds, key=lambda row: row[2])
        if not sampler.startswith("filbert")
    }
    return {workload: rate / best[workload] for workload, rate in ours.items() if workload in best}


def table(results):
    lead, rows = leads(results), [["workload", "sampler", *COLUMNS.values()], ["---", "---", *["---:"] * len(COLUMNS)]]
    for item in results:
        workload, sampler = item["workload"], item["sampler"]
        is_ours = sampler == "filbert" and workload in lead
        cells = (
            [item["failure"], *[""] * (len(COLUMNS) - 1)]
            if "failure" in item
            else [number(name, speed(item) if name == "speed" else item.get(name)) for name in COLUMNS]
        )
        note = (
            f" ({item['plan']})"
            if "plan" in item
            else " (1 seed)"
            if item["seeds"] == 1
            else " (2 seeds)" * (item["seeds"] == 2)
        )
        rows.append([f"**{workload}: {times(lead[workload])}**" if is_ours else "", sampler + note, *cells])
    closing = (
        f"\nThe geometric mean of Filbert's lead over the best peer is {geometric_mean(lead.values()):.1f}×.\n"
        if lead
        else ""
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + closing


def chart(machines):
    from matplotlib import pyplot, rcParams

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "filbert"})
    figure, panels = pyplot.subplots(
        1, len(machines), figsize=(5 * len(machines), 3.6), squeeze=False, layout="constrained"
    )
    for panel, machine in zip(panels[0], machines, strict=True):
        lead = leads(machine["results"])
        panel.bar_label(panel.barh(list(lead), list(lead.values()), color="#9a6324"), fmt=times, padding=3)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=machine["hardware"], xlabel="Filbert's ESS/s over the best peer's", xscale="log")
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.set_xlim(0.7, 3 * max(lead.values()))
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


def write_report():
    machines = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    text = "".join(
        f"\n### {machine['hardware']}\n\n{machine['versions']}.\n\n{table(machine['results'])}" for machine in machines
    )
    page = DOCS / "performance.md"
    page.write_text(
        re.sub(r"(?s)(?<=<!-- results -->\n).*?(?=<!-- end -->)", lambda _: text, page.read_text(), count=1)
    )
    chart(machines)


if __name__ == "__main__":
    write_report()
