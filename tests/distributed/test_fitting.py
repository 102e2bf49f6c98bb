import sys

import dask.dataframe as dd
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from skdigest import GA2MRegressor, GA2MSurvival, MahalanobisOODDetector
from skdigest.distributed import fit_partitions, predict_partitions
from skdigest.distributed._table import concatenate_frames
from tests.distributed.frames import make_table, split_table

X, SCORES = make_table(100)
FRAME = split_table(X.assign(y=SCORES))


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (GA2MRegressor(), {}, "needs target"),
        (GA2MRegressor(), {"target": "z"}, "target must be the name of a column"),
        (GA2MRegressor(), {"target": FRAME["y"]}, "target must be the name"),
        (GA2MRegressor(), {"target": "y", "groups": "z"}, "groups must be the name"),
        (GA2MRegressor(), {"target": "y", "sample_size": 5}, "sample_size"),
        (GA2MRegressor(max_bins=0), {"target": "y"}, "max_bins"),
        (GA2MRegressor(summarized=True), {"target": "y"}, "summarized=True"),
        (GA2MSurvival(), {"target": "y"}, "GA2MSurvival"),
        (MahalanobisOODDetector(Ridge()), {}, "estimator=None"),
        (MahalanobisOODDetector(), {"sample_weight": "y"}, "sample_weight must be"),
    ],
)
def test_unsupported_argument_is_named(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_partitions(estimator, FRAME, **arguments)


def test_other_estimators_and_frames_are_rejected():
    with pytest.raises(TypeError, match="got Ridge"):
        fit_partitions(Ridge(), FRAME, "y")
    with pytest.raises(TypeError, match="frame must be a Dask DataFrame"):
        fit_partitions(MahalanobisOODDetector(), X)
    with pytest.raises(ValueError, match="no rows"):
        fit_partitions(MahalanobisOODDetector(), dd.from_pandas(X[:0]))


def test_argument_estimator_stays_unfitted():
    detector = MahalanobisOODDetector(random_state=0)
    assert fit_partitions(detector, FRAME).n_features_in_ == 4
    assert not hasattr(detector, "n_features_in_")


@pytest.mark.parametrize("function", [fit_partitions, predict_partitions])
def test_missing_extra_is_named(function, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask.dataframe", None)
    with pytest.raises(ImportError, match="'dask' extra"):
        function(MahalanobisOODDetector(), FRAME)


def test_part_without_values_does_not_change_a_dtype():
    first = pd.DataFrame({"day": pd.to_datetime(["2024-01-01"]), "level": ["a"]})
    second = pd.DataFrame({"day": [None], "level": ["b"]})
    table = concatenate_frames(
        [part.astype({"level": "category"}) for part in (second, first)]
    )
    assert table["day"].dtype == first["day"].dtype
    assert table["day"].isna().tolist() == [True, False]
    assert table["level"].cat.categories.tolist() == ["a", "b"]
