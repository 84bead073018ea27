"""Names and labels that are spelt in another way than the model's or the fit's, and outcomes with gaps."""

import pandas as pd
import pytest

import filbert

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

MODEL = "data test_score[row], school[row]\na[school] ~ Normal(0, 1)\ntest_score ~ Normal(a[school], 1)"


def fitted(labels):
    return filbert.sample(MODEL, pd.DataFrame({"Test score": [1, 2], "School": labels}), draws=20, tune=20, seed=1)


@pytest.mark.parametrize(
    ("labels", "new"), [(["Elm", "Oak"], "elm"), (["Oak", "Elm"], "Oak "), ([1234, 5], "01234"), (["01234", "x"], 1234)]
)
def test_another_spelling_of_a_fitted_label_is_refused_unless_it_is_listed(labels, new):
    trace = fitted(labels)
    with pytest.raises(filbert.DataError, match=f"{str(new)!r}, and the fit has {labels[0]!r}"):
        filbert.predict(MODEL, trace, {"school": [new]})
    listed = filbert.predict(MODEL, trace, {"school": [new]}, coords={"school": [new]})
    assert listed["predictions"].attrs["unseen_labels"] == f"school: {new}"


def test_new_data_is_not_asked_for_the_outcome():
    with pytest.raises(filbert.DataError, match="has no `school`"):
        filbert.predict(MODEL, fitted(["Elm", "Oak"]), {"schol": ["Oak"]})


def test_a_missing_outcome_alone_needs_no_second_look():
    with pytest.warns(filbert.SamplingWarning) as caught:
        filbert.batch("data y[row]; mu ~ Normal(0, 1); y ~ Normal(mu, 1)", [{"y": [1, None]}], draws=5000, seed=1)
    assert [str(item.message) for item in caught] == ["1 of 1 items have missing outcomes, which were left out."]
