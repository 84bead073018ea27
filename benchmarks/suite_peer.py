"""Running nutpie on a posterior, and storing its speed and what Filbert's draws are checked against."""

import json
import os
import time
from functools import partial

import nutpie
import pymc as pm
import pytensor
from pymc.model.transform.conditioning import remove_value_transforms

from benchmarks import acceptance, posteriordb, timing
from benchmarks.isolation import updates
from benchmarks.pymc_posteriors import build

MAX_DRAWS = 25_000
# The share of the time limit that is planned for a reference run.
REFERENCE_SHARE = 1 / 8
# Divergences would bias a reference.
CAREFUL_TARGET_ACCEPT = 0.95
LARGE_MODEL, STRIDE = 3000, 50


def _rounded(value, digits):
    if isinstance(value, dict):
        return {name: _rounded(item, digits) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item, digits) for item in value]
    return float(f"{value:.{digits}g}") if isinstance(value, float) else value


def _thinned(by_scalar):
    """Of a large model, the scalar parameters and every 50th element of each vector."""
    if len(by_scalar) <= LARGE_MODEL:
        return by_scalar
    return {
        name: value
        for name, value in by_scalar.items()
        if "[" not in name or int(name[name.index("[") + 1 : -1]) % STRIDE == 1
    }


def _density(model):
    """Constants differ between libraries, so only the difference between the two log densities is kept."""
    parameters = {item.name: (item.type.shape, model.rvs_to_transforms[item] is not None) for item in model.free_RVs}
    plain = remove_value_transforms(model)
    log_density, inputs = plain.logp(jacobian=False), plain.value_vars
    evaluate = pytensor.function(inputs, [log_density, *pytensor.grad(log_density, inputs)])
    first, second = (evaluate(**point) for point in acceptance.density_points(parameters))
    gradients = [
        _thinned(acceptance.by_scalar({item.name: slope for item, slope in zip(inputs, result[1:], strict=True)}))
        for result in (first, second)
    ]
    difference = float(second[0] - first[0])
    return {
        "source": f"PyMC {pm.__version__}",
        "parameters": parameters,
        "difference": difference,
        "gradients": gradients,
    }


def _reference(variables, parameters, facts):
    """A run that has not converged is recorded, but gives no summaries."""
    kept = {
        name: facts[name] for name in ("draws", "r_hat", "bulk_ess", "divergences", "target_accept") if name in facts
    }
    if acceptance.has_converged(facts):
        scalars = dict(posteriordb.scalars({name: variables[name] for name in parameters}))
        kept["summaries"] = acceptance.summarise(_thinned(scalars))
    return {"source": f"nutpie {nutpie.__version__}", **kept}


def _reference_draws(facts, seconds, seconds_left):
    """A fixed share of the limit, or up to most of what is left if twice the required ESS needs it."""
    share = REFERENCE_SHARE * seconds * os.cpu_count() / facts["cpu_seconds"]
    needed = min(2 * acceptance.MIN_BULK_ESS / facts["bulk_ess"], 0.7 * seconds_left / facts["seconds"])
    return min(MAX_DRAWS, timing.DRAWS * int(max(share, needed)))


def _run(posterior, seconds, stored):
    deadline = time.monotonic() + seconds
    model = build(posterior, posteriordb.data(posterior))
    if posterior in posteriordb.HARD:
        yield {"density": _density(model)}
    parameters = [item.name for item in model.free_RVs]
    started = time.perf_counter()
    sample = partial(nutpie.sample, nutpie.compile_pymc_model(model), chains=timing.CHAINS, progress_bar=False)
    # The first call has costs of its own, which a short one pays too.
    sample(seed=0, tune=10, draws=10, maxdepth=3)
    machine = {"source": f"nutpie {nutpie.__version__}, PyMC {pm.__version__}", "cores": os.cpu_count()}
    machine["compile_seconds"] = time.perf_counter() - started
    variables, facts, speed = timing.default_runs(sample, parameters)
    if posterior in posteriordb.WITH_REFERENCE:
        speed["worst_z"], speed["worst"] = acceptance.worst_difference(posterior, variables)
    yield {"speed": machine | speed | {"load_average": os.getloadavg()[0]}}
    low_rank = partial(sample, adaptation="low_rank")
    low_rank(seed=0, tune=10, draws=10, maxdepth=3)
    yield {"low_rank_speed": timing.default_runs(low_rank, parameters)[2] | {"load_average": os.getloadavg()[0]}}
    if posterior in posteriordb.WITH_REFERENCE:
        return
    stored_draws = stored["draws"] if "summaries" in stored else 0
    if not stored_draws:
        yield {"reference": _reference(variables, parameters, facts)}
    draws = _reference_draws(facts, seconds, deadline - time.monotonic())
    if draws > max(stored_draws, timing.DRAWS):
        options = {"target_accept": CAREFUL_TARGET_ACCEPT} if speed["divergences"] else {}
        variables, longer = timing.timed(sample, parameters, seed=1, draws=draws, **options)
        if acceptance.has_converged(longer) or not (stored_draws or acceptance.has_converged(facts)):
            yield {"reference": _reference(variables, parameters, longer | options)}


def store(posterior, seconds):
    """Each result is written as it comes, so a run that is cut off keeps what it had finished."""
    results = acceptance.peer_results(posterior)
    results.pop("stopped", None)
    stored = results.get("reference", {})
    for update in updates(_run, posterior, seconds, stored, seconds=seconds, preload=[__name__]):
        results |= _rounded(update, 12 if "density" in update else 6)
        (acceptance.PEER_RESULTS / f"{posterior}.json").write_text(json.dumps(results, separators=(",", ":")) + "\n")
    return results
