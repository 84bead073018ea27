"""Running Filbert on a posterior until it converges, and judging the draws."""

import os
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import xarray  # noqa: F401  (so that importing it does not count as compiling)

from benchmarks import acceptance, posteriordb, timing
from benchmarks.isolation import updates
from filbert import Model, log_density, sample

# Relative to the size of the number, or to 1. Both sides are in f64, and sum up to 10⁴ terms in different orders.
DENSITY_TOLERANCE = 1e-8
MAX_STORED_VALUES = 200_000_000


def density_error(posterior, **placement):
    """The greatest relative difference from PyMC's log density and gradient, or None where those are not stored."""
    stored = acceptance.peer_results(posterior).get("density")
    if stored is None:
        return None
    model, data = posteriordb.model(posterior), posteriordb.data(posterior)
    points = acceptance.density_points(stored["parameters"])
    values, gradients = zip(*(log_density(model, data, at, precision="f64", **placement) for at in points), strict=True)
    pairs = [(values[1] - values[0], stored["difference"])]
    for ours, theirs in zip(map(acceptance.by_scalar, gradients), stored["gradients"], strict=True):
        pairs += [(ours[name], slope) for name, slope in theirs.items()]
    ours, theirs = np.transpose(pairs)
    return float(np.max(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))))


def sampler(posterior, **options):
    """A function that samples the posterior, and the names of its parameters."""
    model, data = posteriordb.model(posterior), posteriordb.data(posterior)
    return partial(sample, model, data, chains=timing.CHAINS, progress=False, **options), Model(model).parameters


def judged_runs(posterior, run, parameters, first, deadline, target_accept=None):
    """Facts on `first` and on runs of twice the draws, until one converges or the next would end past the deadline.

    Only convergence and divergences lead to another run. A difference from the reference never does.
    """
    (variables, facts), options = first, {}
    while True:
        if acceptance.reference(posterior):
            facts["worst_z"], facts["worst"] = acceptance.worst_difference(posterior, variables)
        yield facts | options
        draws = facts["draws"]
        if target_accept and facts["divergences"] and not options:
            options = {"target_accept": target_accept}
        elif acceptance.has_converged(facts):
            return
        else:
            draws *= 2
        if 2 * facts["values"] > MAX_STORED_VALUES or time.monotonic() + 2 * facts["seconds"] > deadline:
            return
        variables, facts = timing.timed(run, parameters, seed=timing.SEEDS[0], draws=draws, **options)


def verdict(results, threshold):
    """Whether the results pass, and why. Densities decide alone only where there is no run of a peer to agree with."""
    run, density = results.get("run"), results.get("density_error")
    if density is not None and not density <= DENSITY_TOLERANCE:
        return False, f"FAIL: the density differs from PyMC's by {density:.1e}"
    also = "" if density is None else f"; density within {density:.0e} of PyMC's"
    stopped = results.get("stopped", "")
    if stopped and not (run and stopped.startswith("cut off")) and not (also and stopped.startswith("cut off")):
        return False, f"FAIL: {stopped}"
    converged = run is not None and acceptance.has_converged(run)
    state = "converged" if converged else f"not converged{f' ({stopped})' * bool(stopped)}"
    if not results["has_reference"]:
        return density is not None, f"{'density only' if also else 'FAIL'}: {state}, no converged run of nutpie{also}"
    if not converged:
        return False, f"FAIL: {state}{also}"
    if not run["worst_z"] <= threshold:
        return False, f"FAIL: the {run['worst']}{also}"
    return True, f"pass{also}"


def _run(posterior, seconds, target_accept, options, cache):
    deadline = time.monotonic() + seconds
    os.environ["FILBERT_CACHE_DIR"] = cache
    run, parameters = sampler(posterior, **options)
    started = time.perf_counter()
    # With trees of one step, a run is nearly all parsing, binding and compiling, and has the plan of a full one.
    run(seed=0, max_tree_depth=1)
    yield {"compile_seconds": time.perf_counter() - started}
    yield {"density_error": density_error(posterior, **options)}
    variables, first, speed = timing.default_runs(run, parameters)
    yield {"speed": speed}
    for facts in judged_runs(posterior, run, parameters, (variables, first), deadline, target_accept):
        yield {"run": facts}


def measure(posterior, seconds, target_accept=None, **options):
    """All that is known of the posterior after `seconds`, from a fresh process with an empty cache."""
    results = {"has_reference": bool(acceptance.reference(posterior))}
    with TemporaryDirectory(prefix="filbert-suite-") as cache:
        for update in updates(_run, posterior, seconds, target_accept, options, cache, seconds=seconds):
            results |= update
    return results
