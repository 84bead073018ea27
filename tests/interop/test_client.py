import numpy as np
import pandas as pd
import pymc as pm
import pytest

from tests.api.servers import Server
from tests.support import bambi_models
from tests.support.statistics import sample

OPTIONS = {"chains": 2, "draws": 20, "tune": 50, "seed": 1, "progress": False, "device": "cpu"}


def with_many_labels():
    coords = {"day": pd.date_range("2024-01-01", periods=3), "dose": [0.5, 1, 2], "code": list(map(str, range(40)))}
    with pm.Model(coords=coords) as model:
        day, dose, code = (pm.Normal(f"by {name}", dims=name, initval=np.ones(len(coords[name]))) for name in coords)
        mean = day[:, None] * pm.Data("unit", 2.0) + dose + code[pm.Data("which", [39, 0, 7], dims="dose")]
        pm.Bernoulli(
            "y", logit_p=pm.math.switch(np.tri(3, dtype=bool), mean, 0), observed=np.eye(3), dims=("day", "dose")
        )
    return model


@pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")
def test_a_server_gives_the_local_trace(tmp_path):
    with Server(tmp_path) as server:
        for model in with_many_labels(), bambi_models.build("categorical"):
            remote, local = server.client.sample(model, **OPTIONS), sample(model, **OPTIONS)
            for group in "posterior", "observed_data", "constant_data":
                assert remote[group].to_dataset().equals(local[group].to_dataset()), group
