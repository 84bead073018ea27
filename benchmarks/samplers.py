"""Filbert and its peers behind one call.

Making a sampler does its imports. Its `prepare` compiles what it can ahead, and gives a function from a seed to
the draws by name, with the statistics `steps` and `diverging`. For a batch, `prepare_batch` gives one from a seed to
the number of fits, with any further facts. Only Filbert's time includes summaries.
"""

import os
from dataclasses import replace
from functools import partial

import numpy as np

DRAWS = 1000
# A peer that fits one data set after another, or is far behind, is timed on this many.
FEW_FITS = 32


class Filbert:
    def __init__(self, **options):
        import xarray

        from filbert import batch, sample

        xarray.DataArray([0]).to_numpy()  # which imports CuPy and others, where they are installed
        self.sample, self.batch = (partial(call, progress=False, draws=DRAWS, **options) for call in (sample, batch))

    def prepare(self, workload, data):
        from filbert import Model

        names = Model(workload.model).parameters

        def run(seed):
            trace = self.sample(workload.model, data, chains=workload.chains, seed=seed)
            statistics = trace["sample_stats"]
            plan = "/".join(trace.attrs[name] for name in ("device", "schedule", "tree", "precision"))
            facts = {"steps": statistics["n_steps"], "diverging": statistics["diverging"], "plan": plan}
            return {name: trace["posterior"][name] for name in names}, facts | {"all_steps": trace.attrs["steps_taken"]}

        return run

    def prepare_batch(self, workload, data):
        sets = [dict(zip(data, arrays, strict=True)) for arrays in zip(*data.values(), strict=True)]

        def run(seed):
            results = self.batch(workload.model, sets, seed=seed)
            assert (results.statuses["status"] == "succeeded").all()
            typical = float(results.statuses["min_ess"].median())
            return len(sets), {"r_hat": float(results.table["r_hat"].max()), "typical_least_ess": typical}

        return run


class Nutpie:
    def __init__(self, adaptation):
        import nutpie
        import pymc

        self.nutpie, self.pm, self.adaptation = nutpie, pymc, adaptation
        self.exp, self.log, self.dot = pymc.math.exp, pymc.math.log, pymc.math.dot

    def draw(self, name, family, *arguments, size=None):
        names = {"StudentT": ("nu", "mu", "sigma"), "HalfStudentT": ("nu", "sigma")}.get(family)
        if names:
            return getattr(self.pm, family)(name, **dict(zip(names, arguments, strict=True)), size=size)
        return getattr(self.pm, family)(name, *arguments, size=size)

    def add(self, term):
        self.pm.Potential("term", term)

    def linear_recurrence(self, first, factor, pushes):
        import pytensor

        first = pytensor.tensor.as_tensor(np.float64(first))
        later = pytensor.scan(
            lambda push, last, factor: push + factor * last, [pushes], [first], [factor], return_updates=False
        )
        return self.pm.math.concatenate([first[None], later])

    def observe(self, family, value, *arguments):
        if family == "BernoulliLogit":
            self.pm.Bernoulli("outcome", logit_p=arguments[0], observed=value)
        elif family == "StudentT":
            self.pm.StudentT("outcome", nu=arguments[0], mu=arguments[1], sigma=arguments[2], observed=value)
        else:
            getattr(self.pm, family)("outcome", *arguments, observed=value)

    def prepare(self, workload, data, draws=DRAWS):
        with self.pm.Model() as model:
            workload.peer_model(self, data)
        compiled = self.nutpie.compile_pymc_model(model)

        def run(seed):
            trace = self.nutpie.sample(
                compiled, draws=draws, chains=workload.chains, seed=seed, progress_bar=False, adaptation=self.adaptation
            )
            statistics = trace["sample_stats"]
            facts = {"steps": statistics["n_steps"], "diverging": statistics["diverging"]}
            all_steps = int(facts["steps"].sum() + trace["warmup_sample_stats"]["n_steps"].sum())
            return {item.name: trace["posterior"][item.name] for item in model.free_RVs}, facts | {
                "all_steps": all_steps
            }

        return run

    def prepare_batch(self, workload, data):
        with self.pm.Model() as model:
            workload.peer_model(self, {name: self.pm.Data(name, values[0]) for name, values in data.items()})
        compiled = self.nutpie.compile_pymc_model(model)

        def run(seed):
            for number in range(FEW_FITS):
                own = compiled.with_data(**{name: values[number] for name, values in data.items()})
                self.nutpie.sample(
                    own, draws=DRAWS, chains=workload.chains, seed=seed, progress_bar=False, adaptation=self.adaptation
                )
            return FEW_FITS, {}

        return run


class Imported(Nutpie):
    """Filbert, on the model that nutpie gets."""

    def __init__(self):
        super().__init__(None)
        self.filbert = Filbert()

    def prepare(self, workload, data):
        from filbert.interop import from_pymc

        with self.pm.Model() as model:
            workload.peer_model(self, data)
        imported, data = from_pymc(model)
        return self.filbert.prepare(replace(workload, model=imported.source), data)


class NumPyro:
    """The whole run is one compiled function. Chains go side by side by `vmap`, or on the CPU to its cores."""

    WARMUP = 1000

    def __init__(self, platform, bits):
        os.environ |= {"JAX_PLATFORMS": platform, "JAX_ENABLE_X64": str(bits == 64), "JAX_NUM_CPU_DEVICES": "4"}
        import jax
        import numpyro

        self.jax, self.numpyro, self.platform = jax, numpyro, platform
        self.exp, self.log, self.dot = jax.numpy.exp, jax.numpy.log, partial(jax.numpy.dot, precision="highest")
        jax.devices()

    def distribution(self, family, arguments):
        families = self.numpyro.distributions
        if family in ("Flat", "HalfFlat"):
            return families.ImproperUniform(
                getattr(families.constraints, "real" if family == "Flat" else "positive"), (), ()
            )
        if family == "HalfStudentT":
            return families.FoldedDistribution(families.StudentT(arguments[0], 0, arguments[1]))
        return getattr(families, {"BernoulliLogit": "BernoulliLogits"}.get(family, family))(*arguments)

    def draw(self, name, family, *arguments, size=None):
        return self.numpyro.sample(name, self.distribution(family, arguments).expand([size] if size else []))

    def add(self, term):
        self.numpyro.factor("term", term)

    def linear_recurrence(self, first, factor, pushes):
        _, later = self.jax.lax.scan(lambda last, push: (push + factor * last,) * 2, first, pushes)
        return self.jax.numpy.append(first, later)

    def observe(self, family, value, *arguments):
        self.numpyro.sample("outcome", self.distribution(family, arguments), obs=value)

    def chain(self, workload, numbers, key, arrays):
        infer = self.numpyro.infer
        kernel = infer.NUTS(partial(workload.peer_model, self))
        mcmc = infer.MCMC(kernel, num_warmup=self.WARMUP, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key, numbers | arrays, extra_fields=("num_steps", "diverging"))
        return mcmc.get_samples(), mcmc.get_extra_fields()

    def prepare_batch(self, workload, data):
        jax, chain = self.jax, partial(self.chain, workload, {})
        if self.platform == "cpu":
            data = {name: values[:FEW_FITS] for name, values in data.items()}
            fits = jax.pmap(lambda keys, sets: jax.lax.map(lambda pair: chain(*pair), (keys, sets)), in_axes=(0, None))
        else:
            fits = jax.jit(jax.vmap(jax.vmap(chain), in_axes=(0, None)))
        count = len(data["y"])

        def run(seed):
            jax.tree.map(np.asarray, fits(jax.random.split(jax.random.key(seed), (workload.chains, count)), data))
            return count, {}

        return run

    def prepare(self, workload, data):
        jax, chain = self.jax, partial(self.chain, workload, data)
        arrays = {name: value for name, value in data.items() if value.ndim}
        on_cores = self.platform == "cpu" and workload.chains == jax.device_count()
        chains = jax.pmap(chain, in_axes=(0, None)) if on_cores else jax.jit(jax.vmap(chain, in_axes=(0, None)))

        def run(seed):
            draws, statistics = jax.tree.map(
                np.asarray, chains(jax.random.split(jax.random.key(seed), workload.chains), arrays)
            )
            return draws, {"steps": statistics["num_steps"], "diverging": statistics["diverging"]}

        return run


PEERS = {
    "nutpie": partial(Nutpie, "diag"),
    "nutpie-low-rank": partial(Nutpie, "low_rank"),
    **{
        f"numpyro-{name}-f{bits}": partial(NumPyro, platform, bits)
        for name, platform in (("cpu", "cpu"), ("gpu", "cuda"))
        for bits in (32, 64)
    },
}


def make_sampler(name):
    """A peer by name, `imported`, or `filbert`, with any options after a colon: `filbert:device=vulkan,tree=host`."""
    if name in PEERS:
        return PEERS[name]()
    if name == "imported":
        return Imported()
    return Filbert(**dict(item.split("=") for item in name.partition(":")[2].split(",") if item))
