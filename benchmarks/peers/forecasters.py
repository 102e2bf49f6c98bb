"""Forecasters of a table with a ``time`` column, and at most one column of text."""

import logging

import numpy as np
import pandas as pd

WEEK = pd.Timedelta(weeks=1)


def add_calendar_columns(X: pd.DataFrame) -> pd.DataFrame:
    """Replace the time by the columns that a user would make by hand."""
    time = X["time"].dt
    columns = pd.DataFrame(
        {
            "time": (X["time"] - pd.Timestamp(0)).dt.total_seconds(),
            "year": time.year,
            "month": time.month,
            "day": time.day,
            "day_of_year": time.day_of_year,
            "weekday": time.day_of_week,
            "hour": time.hour + time.minute / 60,
        }
    )
    return X.drop(columns="time").join(columns)


def get_series_keys(X: pd.DataFrame) -> pd.Series:
    """Return the name of each row's series."""
    text = X.select_dtypes("str")
    return text.iloc[:, 0] if text.shape[1] else pd.Series("", X.index)


def predict_seasonal_naive(
    X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame
) -> np.ndarray:
    """Repeat each series' last week of hourly data, or else its last year."""
    step = X["time"].drop_duplicates().diff().median()

    def get_phases(rows: pd.DataFrame) -> list[pd.Series]:
        if step > WEEK:
            return [get_series_keys(rows), rows["time"].dt.month]
        period = WEEK if step < pd.Timedelta(days=1) else 52 * WEEK
        return [get_series_keys(rows), (rows["time"] - pd.Timestamp(0)) % period]

    last_by_phase = y.groupby(get_phases(X)).last()
    predictions = last_by_phase.reindex(pd.MultiIndex.from_arrays(get_phases(X_test)))
    last_values = get_series_keys(X_test).map(y.groupby(get_series_keys(X)).last())
    return np.where(predictions.isna(), last_values.fillna(y.mean()), predictions)


def predict_prophet(X: pd.DataFrame, y: pd.Series, X_test: pd.DataFrame) -> np.ndarray:
    """Fit Prophet to each series, with the numeric columns as regressors."""
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    logging.getLogger("prophet").disabled = True
    regressors = X.select_dtypes("number")
    predictions = pd.Series(y.mean(), X_test.index)
    for key, rows in X.assign(y=y).groupby(get_series_keys(X)):
        future = X_test[get_series_keys(X_test) == key]
        if len(rows) < 2 or future.empty:
            continue
        model = Prophet(uncertainty_samples=0)
        for name in regressors:
            model.add_regressor(name)
        model.fit(rows.rename(columns={"time": "ds"}))
        forecast = model.predict(future.rename(columns={"time": "ds"}))
        predictions[future.index] = forecast["yhat"].to_numpy()
    return predictions.to_numpy()
