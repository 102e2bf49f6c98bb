"""The forms of a survival target, and the errors for invalid ones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skdigest import GA2MSurvival

N_ROWS = 80
X = np.random.default_rng(0).normal(size=(N_ROWS, 2))
FRAME = pd.DataFrame(
    {"event": np.arange(N_ROWS) % 3 > 0, "duration": np.ceil(50 * np.exp(-X[:, 0]))}
)
TIMEDELTA_FRAME = FRAME.assign(duration=pd.to_timedelta(FRAME["duration"], "D"))
TIMES = [0, 30, 60]


def fit_model(y, **fit_params):
    model = GA2MSurvival(max_iter=5, interactions=0, random_state=0)
    return model.fit(X, y, **fit_params)


def to_records(frame, *names):
    return np.asarray(frame.set_axis(names, axis=1).to_records(index=False))


def replace_first(column, value):
    frame = FRAME.astype({column: object})
    frame.loc[0, column] = value
    return frame


EQUIVALENT_TARGETS = {
    "structured": to_records(FRAME, "Status", "Survival_in_days"),
    "structured integers": to_records(FRAME.astype(int), "a", "b"),
    "structured timedeltas": to_records(TIMEDELTA_FRAME, "event", "time"),
    "record array": FRAME.to_records(index=False),
    "reordered": FRAME[["duration", "event"]].assign(id="a"),
    "index": FRAME.set_axis(np.arange(N_ROWS)[::-1]),
    "floats": FRAME.astype(float),
    "objects": FRAME.astype(object),
    "nullable": FRAME.convert_dtypes(),
    "arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": FRAME.astype(int).astype({"event": "category"}),
    "text": FRAME.astype(int).astype(str),
    "timedeltas": TIMEDELTA_FRAME,
    "timedelta objects": TIMEDELTA_FRAME.astype(object),
    "polars": pl.from_pandas(FRAME),
    "polars timedeltas": pl.from_pandas(TIMEDELTA_FRAME),
}
INVALID_TARGETS = {
    "negative": (replace_first("duration", -2), r"y\['duration'\] has negative.* -2"),
    "no events": (FRAME.assign(event=False), "y has no events"),
    "swapped fields": (FRAME[["duration", "event"]].to_records(index=False), "swapped"),
    "swapped columns": (FRAME.set_axis(["duration", "event"], axis=1), "swapped"),
    "swapped timedeltas": (
        TIMEDELTA_FRAME.set_axis(["duration", "event"], axis=1),
        "swapped",
    ),
    "codes 1 and 2": (FRAME.assign(event=FRAME["event"] + 1), r"got \[1.0, 2.0\]"),
    "competing risks": (FRAME.assign(event=np.arange(N_ROWS) % 3), "status == 2"),
    "words": (FRAME.assign(event=["dead", "alive"] * 40), r"y\['event'\] must"),
    "missing event": (replace_first("event", None), r"y\['event'\] is missing"),
    "missing duration": (replace_first("duration", None), "missing or infinite in 1 "),
    "NaT": (
        TIMEDELTA_FRAME.assign(duration=TIMEDELTA_FRAME["duration"].shift()),
        "is missing",
    ),
    "infinite": (FRAME.assign(duration=np.inf), "missing or infinite"),
    "dates": (FRAME.assign(duration=pd.Timestamp("2020-01-01")), "holds dates"),
    "other names": (FRAME.set_axis(["status", "time"], axis=1), "'status', 'time'"),
    "three fields": (FRAME.to_records(), "must have two fields"),
    "vector": (FRAME["duration"], "must be a data frame.*got Series"),
    "matrix": (FRAME.to_numpy(float), "must be a data frame.*got ndarray"),
    "length": (FRAME[1:], "X has 80 rows and y has 79"),
}


@pytest.mark.parametrize("name", EQUIVALENT_TARGETS)
def test_model_is_independent_of_target_container(name):
    expected = fit_model(FRAME)
    actual = fit_model(EQUIVALENT_TARGETS[name])
    assert_allclose(
        actual.predict_survival(X, TIMES), expected.predict_survival(X, TIMES)
    )
    assert actual.score(X, EQUIVALENT_TARGETS[name]) == expected.score(X, FRAME)


@pytest.mark.parametrize("name", INVALID_TARGETS)
def test_invalid_target_raises_value_error(name):
    y, message = INVALID_TARGETS[name]
    with pytest.raises(ValueError, match=message):
        fit_model(y)


def test_rows_without_weight_may_be_invalid_but_supply_no_event():
    weights = np.arange(N_ROWS) > 0
    actual = fit_model(replace_first("duration", None), sample_weight=weights)
    expected = GA2MSurvival(**actual.get_params()).fit(X[1:], FRAME[1:])
    assert_allclose(
        actual.predict_survival(X, TIMES), expected.predict_survival(X, TIMES)
    )
    with pytest.raises(ValueError, match="y has no events"):
        fit_model(FRAME, sample_weight=~FRAME["event"])


@pytest.mark.parametrize(
    "times",
    [
        pd.to_timedelta(TIMES, "D"),
        pd.to_timedelta(TIMES, "D").to_pytimedelta().tolist(),
        24 * np.array(TIMES, "m8[h]"),
        pl.Series(TIMES),
        range(0, 90, 30),
    ],
)
def test_times_may_be_timedeltas_or_days(times):
    model = fit_model(TIMEDELTA_FRAME)
    assert_allclose(model.predict_survival(X, times), model.predict_survival(X, TIMES))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (-1, "times has negative"),
        ([1, np.nan], "times has a missing"),
        ([[1, 2]], "1-D sequence"),
        (["2 years", "5 years"], "text in the unit 'years'"),
        ([], "1-D sequence"),
        (pd.Timedelta(3, "D"), "durations in fit were numbers"),
        (pd.Timestamp("2020-01-01"), "times holds dates"),
    ],
)
def test_invalid_times_raise_value_error(times, message):
    with pytest.raises(ValueError, match=message):
        fit_model(FRAME).predict_survival(X, times)


def test_undefined_metrics_raise_value_error():
    model = fit_model(FRAME)
    with pytest.raises(ValueError, match="concordance is undefined"):
        model.score(X, FRAME.assign(event=False))
    with pytest.raises(ValueError, match="y has no events"):
        model.recalibrate(X, FRAME.assign(event=False))
    with pytest.raises(ValueError, match="durations in fit were numbers"):
        model.compute_metrics(X, TIMEDELTA_FRAME)
    with pytest.raises(ValueError, match="horizon=9999 is after the longest duration"):
        model.set_params(horizon=9999).fit(X, FRAME)
