"""The posteriors of posteriordb in PyMC, with the parameter names of the references.

Each is a function of the data, named like the model part of `<data>-<model>` in lower case.
"""

import pymc as pm

from benchmarks.pymc_posteriors import gaussian_processes, hierarchical, regressions, sequences


def build(posterior, data):
    name = posterior.split("-")[1].lower()
    [module] = [item for item in (gaussian_processes, hierarchical, regressions, sequences) if hasattr(item, name)]
    with pm.Model() as model:
        getattr(module, name)(data)
    return model
