"""The speed of a sampler's default run on a posterior, measured alike for Filbert and for nutpie."""

import math
import time

import numpy as np

from benchmarks.acceptance import diagnostics

CHAINS, DRAWS = 4, 1000
SEEDS = 1, 2, 3
# A slower run is timed once.
REPEAT_BELOW_SECONDS = 15
# Longer traces are thinned, or judging them would take longer than sampling. The errors are of the draws kept.
MAX_JUDGED_VALUES = 25_000_000


def timed(sample, parameters, **options):
    """The draws of one call, and its facts. CPU seconds still compare when other work shares the machine."""
    wall, cpu = time.perf_counter(), time.process_time()
    trace = sample(**options)
    facts = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    variables, statistics = trace["posterior"].data_vars, trace["sample_stats"]
    values = sum(variables[name].size for name in parameters)
    variables = {name: item[:, :: math.ceil(values / MAX_JUDGED_VALUES)] for name, item in variables.items()}
    facts |= diagnostics({name: variables[name] for name in parameters})
    facts |= {
        "ess_per_second": facts["ess"] / facts["seconds"],
        "ess_per_cpu_second": facts["ess"] / facts["cpu_seconds"],
    }
    facts |= {"divergences": int(statistics["diverging"].sum()), "steps": int(statistics["n_steps"].sum())}
    return variables, facts | {"draws": trace["posterior"].sizes["draw"], "values": values}


def default_runs(sample, parameters):
    """The first seed's draws and facts, and the medians of the facts over the seeds."""
    variables, first = timed(sample, parameters, seed=SEEDS[0], draws=DRAWS)
    runs = [first]
    if first["seconds"] < REPEAT_BELOW_SECONDS:
        runs += [timed(sample, parameters, seed=seed, draws=DRAWS)[1] for seed in SEEDS[1:]]
    return variables, first, {name: np.median([run[name] for run in runs]) for name in first} | {"seeds": len(runs)}
