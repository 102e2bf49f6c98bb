"""The features of ``SeriesNetwork``, compiled for inference.

They mirror ``network.py`` and ``rates.py``, which training differentiates; a test keeps
both equal. Only the shift of a level into its training range is missing there, because
no training window needs it.

Arrays of ``CELL`` have shape (n_windows, n_steps, n_channels), and those of
``NEIGHBOR`` a further axis of directions. No kernel calls another that has a loop,
because numba would optimise it again, which multiplies the time of compilation.
"""

import math

import numpy as np

from skdigest._base.kernels import compile_lean_kernel, compile_subroutine
from skdigest.impute._series.rates import MIN_DRIFT_TIME, UNIT_PRIOR_COUNT
from skdigest.impute._series.representation import MIN_RATE_LAG, ChannelRepresentation

# A local mean is shifted only if it is this many standard errors outside its range.
SHIFT_TOLERANCE = 2.0


def _make_record(names: str) -> np.dtype:
    return np.dtype([(name, float) for name in names.split()])


# ``count`` and the totals are sums over the observations that a cell may see.
CELL = _make_record(
    "time is_observed filled baseline weight residual unit drift covariate "
    "has_covariate shift integral count total total_time total_variation"
)
# ``step`` is clipped to the window.
NEIGHBOR = _make_record("value lag exists step")
CHANNEL = _make_record(" ".join(ChannelRepresentation._fields))


@compile_subroutine
def _clip_value(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)


@compile_subroutine
def _wrap_angle(difference: float, full_turn: float) -> float:
    if full_turn:
        return float(difference - full_turn * np.rint(difference / full_turn))
    return difference


@compile_lean_kernel
def find_outer_rows(
    values: np.ndarray, series: np.ndarray, rows: np.ndarray, out: np.ndarray, sign: int
) -> None:
    """Write each channel's last observed row before each of the ascending ``rows``.

    With ``sign=-1``, it is the first one after. It is -1 if the series has none.
    """
    n_channels = values.shape[1]
    row = 0 if sign > 0 else len(values) - 1
    for index in range(len(rows)):
        i = index if sign > 0 else len(rows) - 1 - index
        for channel in range(n_channels):
            out[i, channel] = out[i - sign, channel] if index else -1
        while row != rows[i]:
            for channel in range(n_channels):
                if not math.isnan(values[row, channel]):
                    out[i, channel] = row
            row += sign
        for channel in range(n_channels):
            if series[out[i, channel]] != series[row]:
                out[i, channel] = -1


@compile_lean_kernel
def find_neighbors(
    values: np.ndarray,
    times: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    outer_rows: np.ndarray,
    cells: np.ndarray,
    neighbors: np.ndarray,
    lags: np.ndarray,
) -> None:
    """Copy the rows ``starts:stops`` into ``cells``, and find their neighbours.

    ``outer_rows`` and ``lags`` have the direction as their first axis. The former is
    overwritten.
    """
    n_windows, n_steps, n_channels, n_directions = neighbors.shape
    for w in range(n_windows):
        start = starts[w]
        for direction in range(n_directions):
            for index in range(n_steps):
                step = n_steps - 1 - index if direction else index
                row = min(start + step, stops[w] - 1)
                time = times[row]
                for channel in range(n_channels):
                    nearest = outer_rows[direction, w, channel]
                    exists = nearest >= 0
                    lag = abs(times[nearest] - time) if exists else 0.0
                    nearest_step = min(max(nearest - start, 0), n_steps - 1)
                    neighbor = neighbors[w, step, channel, direction]
                    neighbor["value"] = values[nearest, channel] if exists else 0.0
                    neighbor["lag"] = lag
                    neighbor["exists"] = exists
                    neighbor["step"] = (
                        nearest_step if exists else direction * (n_steps - 1)
                    )
                    lags[direction, w, step, channel] = lag

                    value = values[row, channel]
                    is_observed = (row == start + step) & (not math.isnan(value))
                    cell = cells[w, step, channel]
                    cell["time"] = time - times[start]
                    cell["filled"] = value
                    cell["is_observed"] = is_observed
                    # Arithmetic, because a branch on a random mask is mispredicted.
                    outer_rows[direction, w, channel] += is_observed * (row - nearest)


@compile_lean_kernel
def interpolate_cells(
    cells: np.ndarray, neighbors: np.ndarray, channels: np.ndarray
) -> None:
    """Write the baselines, and the rates, units and drifts of differenced channels."""
    n_windows, n_steps, n_channels, n_directions = neighbors.shape
    for w in range(n_windows):
        for channel in range(n_channels):
            full_turn = channels[channel]["full_turn"]
            magnitude = channels[channel]["rate_magnitude"]
            total_magnitude = UNIT_PRIOR_COUNT * magnitude
            n_rates = UNIT_PRIOR_COUNT
            total_change = 0.0
            total_lag = 0.0
            for step in range(n_steps):
                cell = cells[w, step, channel]
                previous = neighbors[w, step, channel, 0]
                following = neighbors[w, step, channel, n_directions - 1]
                weight = n_directions - 1.0
                if weight and previous["exists"]:
                    lags = previous["lag"] + following["lag"] + 2e-6
                    weight = (previous["lag"] + 1e-6) / lags * following["exists"]
                span = _wrap_angle(following["value"] - previous["value"], full_turn)
                baseline = _wrap_angle(previous["value"] + weight * span, full_turn)
                if not cell["is_observed"]:
                    cell["filled"] = baseline
                cell["weight"] = weight
                cell["baseline"] = baseline
                cell["residual"] = _wrap_angle(cell["filled"] - baseline, full_turn)
                cell["has_covariate"] = cell["is_observed"]
                cell["unit"] = 1.0
                cell["drift"] = cell["covariate"] = cell["integral"] = 0.0
                if not magnitude:
                    continue
                cell["has_covariate"] *= previous["exists"]
                if cell["has_covariate"]:
                    change = cell["filled"] - previous["value"]
                    cell["covariate"] = change / max(previous["lag"], MIN_RATE_LAG)
                    total_magnitude += abs(cell["covariate"])
                    n_rates += 1
                    total_change += change
                    total_lag += previous["lag"]
                cell["unit"] = total_magnitude / n_rates
                cell["drift"] = total_change / max(total_lag, MIN_DRIFT_TIME)


@compile_lean_kernel
def sum_observations(cells: np.ndarray, causal: bool) -> None:
    """Scale the residuals, and write the cumulative sums over the observations."""
    n_windows, n_steps, n_channels = cells.shape
    for w in range(n_windows):
        for channel in range(n_channels):
            count = total = total_time = total_variation = 0.0
            for step in range(n_steps):
                cell = cells[w, step, channel]
                if not causal:
                    cell["unit"] = cells[w, n_steps - 1, channel]["unit"]
                    cell["drift"] = cells[w, n_steps - 1, channel]["drift"]
                cell["residual"] = _clip_value(cell["residual"] / cell["unit"], 3.0)
                count += cell["is_observed"]
                total += cell["is_observed"] * cell["filled"]
                total_time += cell["is_observed"] * cell["time"]
                total_variation += abs(cell["residual"])
                cell["count"] = count
                cell["total"] = total
                cell["total_time"] = total_time
                cell["total_variation"] = total_variation


@compile_lean_kernel
def encode_inputs(
    cells: np.ndarray, channels: np.ndarray, causal: bool, inputs: np.ndarray
) -> None:
    """Write the covariates, and the residuals, levels and masks in ``inputs``."""
    n_windows, n_steps, n_channels = cells.shape
    for w in range(n_windows):
        for step in range(n_steps):
            for channel in range(n_channels):
                cell = cells[w, step, channel]
                statistics = channels[channel]
                cell["shift"] = 0.0
                if statistics["rate_magnitude"]:
                    rate = cell["covariate"]
                    local_rate = (rate - cell["drift"]) / cell["unit"]
                    level = _clip_value(local_rate, 6.0) * cell["has_covariate"]
                    score = (rate - statistics["rate_mean"]) / statistics[
                        "rate_deviation"
                    ]
                    cell["covariate"] = _clip_value(score, 6.0) * cell["has_covariate"]
                else:
                    sums = cell if causal else cells[w, n_steps - 1, channel]
                    count = sums["count"]
                    mean = sums["total"] / count if count else cell["baseline"]
                    excess = max(mean - statistics["max_window_mean"], 0.0)
                    excess += min(mean - statistics["min_window_mean"], 0.0)
                    if excess:
                        tolerance = SHIFT_TOLERANCE / math.sqrt(max(count, 1.0))
                        # The further outside, the closer to the centre it is moved.
                        excess -= _clip_value(excess, tolerance)
                        cell["shift"] = _clip_value(2 * excess, abs(mean))
                    level = _clip_value(cell["filled"] - cell["shift"], 6.0)
                    cell["covariate"] = level
                inputs[w, step, channel] = cell["residual"]
                inputs[w, step, n_channels + channel] = level
                inputs[w, step, 2 * n_channels + channel] = cell["is_observed"]


@compile_lean_kernel
def integrate_rates(
    cells: np.ndarray,
    channels: np.ndarray,
    covariates: np.ndarray,
    coefficients: np.ndarray,
    causal: bool,
) -> None:
    """Write the cumulative sums of the differenced channels' predicted rates."""
    n_windows, n_steps, n_channels = cells.shape
    n_covariates = covariates.shape[1]
    for w in range(n_windows):
        for channel in range(n_channels):
            if not channels[channel]["rate_magnitude"]:
                continue
            deviation = channels[channel]["rate_deviation"]
            total_rate = 0.0
            integral = 0.0
            for step in range(n_steps):
                subset = 0
                for k in range(n_covariates):
                    subset += (
                        int(cells[w, step, covariates[channel, k]]["has_covariate"])
                        << k
                    )
                rate = coefficients[channel, subset, n_covariates]
                for k in range(n_covariates):
                    covariate = cells[w, step, covariates[channel, k]]["covariate"]
                    rate += coefficients[channel, subset, k] * covariate
                total_rate += rate
                cell = cells[w, step, channel]
                duration = cell["time"] - cells[w, max(step - 1, 0), channel]["time"]
                mean_rate = total_rate / (step + 1) if causal else 0.0
                integral += deviation * (rate - mean_rate) * duration
                cell["integral"] = integral
            mean_rate = 0.0 if causal else total_rate / n_steps
            for step in range(n_steps):
                cell = cells[w, step, channel]
                cell["integral"] -= deviation * mean_rate * cell["time"]


@compile_lean_kernel
def evaluate_regressions(
    cells: np.ndarray,
    points: np.ndarray,
    target_channels: np.ndarray,
    covariates: np.ndarray,
    coefficients: np.ndarray,
    subsets: np.ndarray,
    predictions: np.ndarray,
) -> None:
    """Evaluate ``CovariateRegressions`` on flat ``cells``, at ``points`` (n, k)."""
    n_covariates = covariates.shape[1]
    for i in range(len(points)):
        channel = target_channels[i]
        subset = 0
        for k in range(n_covariates):
            cell = cells[points[i, 0] + covariates[channel, k] - channel]
            subset += int(cell["has_covariate"]) << k
        subsets[i] = subset
        for j in range(points.shape[1]):
            row_start = points[i, j] - channel
            prediction = coefficients[channel, subset, n_covariates]
            for k in range(n_covariates):
                cell = cells[row_start + covariates[channel, k]]
                prediction += coefficients[channel, subset, k] * cell["covariate"]
            predictions[i, j] = prediction


@compile_lean_kernel
def find_points(
    neighbors: np.ndarray,
    targets: np.ndarray,
    steps: np.ndarray,
    n_channels: int,
    points: np.ndarray,
) -> None:
    """Write the flat indices of each target cell, and of its flat ``neighbors``."""
    for i in range(len(targets)):
        points[i, 0] = targets[i]
        for direction in range(neighbors.shape[1]):
            offset = int(neighbors[targets[i], direction]["step"]) - steps[i]
            points[i, 1 + direction] = targets[i] + offset * n_channels


@compile_lean_kernel
def gather_contexts(
    contexts: np.ndarray,
    cells: np.ndarray,
    points: np.ndarray,
    offset: int,
    n_contexts: int,
    candidates: np.ndarray,
) -> None:
    """Write each target's ``contexts`` and their residuals, from column ``offset``."""
    for i in range(len(points)):
        weight = cells[points[i, 0]]["weight"]
        for k in range(contexts.shape[1]):
            value = contexts[points[i, 0], k]
            before = contexts[points[i, 1], k]
            after = contexts[points[i, -1], k]
            candidates[i, offset + k] = value
            candidates[i, n_contexts + offset + k] = value - _interpolate_pair(
                before, after, weight
            )


@compile_subroutine
def _interpolate_pair(start: float, stop: float, weight: float) -> float:
    return start + weight * (stop - start)


@compile_lean_kernel
def compute_candidates(
    cells: np.ndarray,
    neighbors: np.ndarray,
    channels: np.ndarray,
    points: np.ndarray,
    target_channels: np.ndarray,
    sum_cells: np.ndarray,
    regressed: np.ndarray,
    seasonal: np.ndarray,
    candidates: np.ndarray,
    features: np.ndarray,
    packed: np.ndarray,
) -> None:
    """Write the candidates after the contexts, and the features that go with them.

    ``cells`` and ``neighbors`` are flat here, and ``sum_cells`` indexes each target's
    sums. ``packed`` gets the baseline, the extrapolation, the absence and the unit.
    """
    n_directions = neighbors.shape[1]
    last = candidates.shape[1] - 6
    for i in range(len(points)):
        cell = cells[points[i, 0]]
        sums = cells[sum_cells[i]]
        statistics = channels[target_channels[i]]
        magnitude = statistics["rate_magnitude"]
        weight = cell["weight"]
        n_neighbors = 0.0
        total_offset = 0.0
        interpolated_error = 0.0
        for direction in range(n_directions):
            neighbor = neighbors[points[i, 0], direction]
            neighbor_cell = cells[points[i, 1 + direction]]
            exists = neighbor["exists"]
            offset = _wrap_angle(
                neighbor["value"] - cell["baseline"], statistics["full_turn"]
            )
            offset += (1 - 2 * direction) * cell["drift"] * neighbor["lag"]
            target = _clip_value(neighbor["value"] - cell["shift"], 6.0)
            if magnitude:
                target = neighbor_cell["covariate"]
            error = (target - regressed[i, 1 + direction]) * exists
            n_neighbors += exists
            total_offset += offset * exists
            interpolated_error += error * (weight if direction else 1 - weight)
            j = last - 2 * n_directions + direction
            candidates[i, j] = offset * exists / cell["unit"]
            candidates[i, j + n_directions] = neighbor_cell["residual"]
            features[i, n_directions + 2 + direction] = exists
            features[i, 2 * n_directions + 4 + direction] = (
                math.log(abs(error) + 0.02) / 2
            )

        is_present = n_neighbors > 0
        unit = cell["unit"] if is_present else 1.0
        count = max(sums["count"], 1.0)
        elapsed = sums["count"] * cell["time"] - sums["total_time"]
        mean_offset = sums["total"] - sums["count"] * cell["baseline"]
        mean_offset = (mean_offset + cell["drift"] * elapsed) / count
        seasonal_baseline = _interpolate_pair(seasonal[i, 1], seasonal[i, -1], weight)
        seasonal_residual = seasonal[i, 0] - seasonal_baseline * is_present
        candidates[i, last] = _clip_value(mean_offset / unit, 6.0)
        if magnitude:
            before = cells[points[i, 1]]["integral"]
            after = cells[points[i, -1]]["integral"]
            integral = cell["integral"] - _interpolate_pair(before, after, weight)
            candidates[i, last + 1] = candidates[i, last + 2] = 0.0
            candidates[i, last + 3] = _clip_value(integral / unit, 6.0) * is_present
            candidates[i, last + 4] = 0.0
            candidates[i, last + 5] = seasonal_residual / magnitude * is_present
        else:
            level = _clip_value(cell["baseline"] - cell["shift"], 6.0)
            candidates[i, last + 1] = level
            candidates[i, last + 2] = regressed[i, 0] - level
            candidates[i, last + 3] = regressed[i, 0] - level + interpolated_error
            candidates[i, last + 4] = seasonal[i, 0]
            candidates[i, last + 5] = seasonal_residual
        features[i, n_directions] = weight
        features[i, 2 * n_directions + 2] = math.sqrt(sums["total_variation"] / count)
        packed[i, 0] = cell["baseline"]
        packed[i, 1] = statistics["drift_weight"] * total_offset * (n_neighbors == 1)
        packed[i, -2] = not is_present
        packed[i, -1] = unit


@compile_lean_kernel
def encode_head_inputs(
    candidates: np.ndarray,
    features: np.ndarray,
    embedding: np.ndarray,
    channels: np.ndarray,
    inputs: np.ndarray,
) -> None:
    """Write the clipped candidates, the features and the channels' embeddings."""
    n_candidates = candidates.shape[1]
    n_numbers = n_candidates + features.shape[1]
    for i in range(len(inputs)):
        for k in range(n_candidates):
            inputs[i, k] = _clip_value(candidates[i, k], 6.0)
        for k in range(features.shape[1]):
            inputs[i, n_candidates + k] = features[i, k]
        for k in range(embedding.shape[1]):
            inputs[i, n_numbers + k] = embedding[channels[i], k]


@compile_lean_kernel
def add_corrections(
    outputs: np.ndarray, candidates: np.ndarray, packed: np.ndarray
) -> None:
    """Add the bias and the gated sum of the candidates to the packed corrections."""
    n_candidates = candidates.shape[1]
    for i in range(len(packed)):
        correction = float(outputs[i, n_candidates])
        for k in range(n_candidates):
            correction += outputs[i, k] * candidates[i, k]
        packed[i, 1] += packed[i, -1] * correction


@compile_lean_kernel
def add_weighted_rows(
    rows: np.ndarray, weights: np.ndarray, indices: np.ndarray, totals: np.ndarray
) -> None:
    """Add ``weights[i] * rows[i]`` to ``totals[indices[i]]``."""
    for i in range(len(rows)):
        for k in range(rows.shape[1]):
            totals[indices[i], k] += weights[i] * rows[i, k]
