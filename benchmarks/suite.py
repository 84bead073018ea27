"""Sample the posteriors of posteriordb, and check each against its reference.

`draws` is the count for each of 4 chains at which R-hat ≤ 1.02 and bulk ESS ≥ 400, and `z` is that run's greatest
difference from the reference in standard errors. ESS/s is of the default run. The two ratios are over the better of
nutpie's stored runs, with its diagonal and its low-rank metric, by wall time and by CPU time. They hold only on the
machine that stored those.
"""

import argparse
import sys
from statistics import geometric_mean

from benchmarks import acceptance, posteriordb

# Each column's title, key and format.
RUN = ("draws", "draws", ",.0f"), ("R-hat", "r_hat", ".3f"), ("bulk ESS", "bulk_ess", ",.0f")
RUN += ("divergent", "divergences", ",.0f"), ("z", "worst_z", ".1f")
SPEED = ("compile s", "compile_seconds", ".2f"), ("ESS/s", "ess_per_second", ",.1f")
COLUMNS = *RUN, *SPEED, ("× wall", "wall_ratio", ".2f"), ("× CPU", "cpu_ratio", ".2f")
PEER_COLUMNS = *RUN, *SPEED, ("ESS/CPU s", "ess_per_cpu_second", ",.1f")
NAME_WIDTH = max(map(len, posteriordb.POSTERIORS))


def print_cells(name, cells, note):
    print(f"{name:{NAME_WIDTH}}", *(f"{cell:>9}" for cell in cells), "", note, flush=True)


def print_row(name, columns, facts, note):
    print_cells(name, [format(facts[key], form) if key in facts else "-" for _, key, form in columns], note)


def run_filbert(names, arguments):
    from benchmarks import suite_filbert

    threshold, passes, ratios = acceptance.threshold(), 0, []
    options = {"device": arguments.device} if arguments.device else {}
    print_cells("posterior", [title for title, *_ in COLUMNS], f"verdict at z ≤ {threshold:.2f}")
    for name in names:
        results = suite_filbert.measure(name, arguments.limit, arguments.target_accept, **options)
        passed, note = suite_filbert.verdict(results, threshold)
        passes += passed
        facts, ours, theirs = results | results.get("run", {}), results.get("speed"), acceptance.peer_results(name)
        if ours:
            facts["ess_per_second"] = ours["ess_per_second"]
        if ours and "speed" in theirs:
            rivals = [theirs[key] for key in ("speed", "low_rank_speed") if key in theirs]
            for ratio, key in ("wall_ratio", "ess_per_second"), ("cpu_ratio", "ess_per_cpu_second"):
                facts[ratio] = ours[key] / max(rival[key] for rival in rivals)
            ratios.append(facts["wall_ratio"])
        if "target_accept" in facts:
            note += f"; target_accept={facts['target_accept']}"
        print_row(name, COLUMNS, facts, note)
    print(f"{passes} of {len(names)} pass.")
    if ratios:
        print(f"The lead in wall time is {geometric_mean(ratios):.1f}× on average, and at least {min(ratios):.1f}×.")
    return passes == len(names)


def run_peer(names, arguments):
    from benchmarks import suite_peer

    print_cells("posterior", [title for title, *_ in PEER_COLUMNS], "notes")
    for name in names:
        results = suite_peer.store(name, arguments.limit)
        notes = [results["stopped"]] if "stopped" in results else []
        if reference := results.get("reference"):
            notes.append(
                f"{'reference of' if 'summaries' in reference else 'not converged at'} {reference['draws']} draws"
            )
        print_row(name, PEER_COLUMNS, results.get("speed", {}), "; ".join(notes))
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("names", nargs="*", help="posteriors, or parts of their names (default: all)")
    parser.add_argument("--limit", type=float, default=240, help="seconds for each posterior (default: 240)")
    parser.add_argument("--target-accept", type=float, help="sample again with this after a run with divergences")
    parser.add_argument("--device", help="Filbert's device (default: its own choice)")
    parser.add_argument("--peer", action="store_true", help="run nutpie instead, and store its results")
    arguments = parser.parse_args()
    names = []
    for part in arguments.names or [""]:
        names += [name for name in posteriordb.POSTERIORS if part in name] or parser.error(
            f"No posterior has `{part}`."
        )
    sys.exit(not (run_peer if arguments.peer else run_filbert)(list(dict.fromkeys(names)), arguments))


if __name__ == "__main__":
    main()
