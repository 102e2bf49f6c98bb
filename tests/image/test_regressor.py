import numpy as np
import pytest
from sklearn.datasets import load_digits

from skdigest import ImageRegressor

DIGITS = load_digits().images[:300]


def test_training_improves_on_bicubic_upsampling():
    small = DIGITS.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4))
    initial, trained = (
        ImageRegressor(depth=1, max_iter=steps, random_state=0)
        .fit(small[:250], DIGITS[:250])
        .score(small[250:], DIGITS[250:])
        for steps in (1, 150)
    )
    assert trained > initial + 1


def test_linear_color_map_is_fitted_by_the_initialization():
    colored = DIGITS[..., None] * [1, 5, -2] + 40
    model = ImageRegressor(max_iter=1, learning_rate=1e-9, random_state=0)
    predicted = model.fit(DIGITS, colored).predict(DIGITS)
    error = np.mean((predicted - colored) ** 2)
    assert error < 0.01 * colored.var()
    assert model.score(DIGITS, colored) == pytest.approx(
        10 * np.log10(np.ptp(colored) ** 2 / error), abs=0.01
    )
