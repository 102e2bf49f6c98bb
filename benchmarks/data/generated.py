"""Generated tables that probe known weak spots of additive models."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import make_friedman1


def make_many_levels(n_rows: int = 12_000) -> pd.DataFrame:
    """A regression in which two categories of 100 and 150 levels interact."""
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=n_rows)
    product = rng.choice(150, n_rows, p=rng.dirichlet(np.full(150, 2.0)))
    price, age = rng.normal(size=(2, n_rows))
    shop_mean, shop_taste = rng.normal(size=(2, 100))
    product_mean, product_style, elasticity = rng.normal(size=(3, 150))
    target = (
        shop_mean[shop]
        + product_mean[product]
        + shop_taste[shop] * product_style[product]
        + 0.7 * elasticity[product] * price
        + np.sin(2 * age)
        + rng.normal(size=n_rows)
    )
    return pd.DataFrame(
        {
            "shop": np.char.add("s", shop.astype(str)),
            "product": np.char.add("p", product.astype(str)),
            "price": price,
            "age": age,
            "target": target,
        }
    )


def make_rare_class(n_rows: int = 30_000) -> pd.DataFrame:
    """Two classes, of which one has about 2% of the rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10, n_rows))
    logits = x[0] + 0.5 * x[1] ** 2 + (x[2] > 1) + 0.6 * x[3] * x[4] - np.abs(x[5]) - 5
    table = pd.DataFrame(x.T).add_prefix("x")
    return table.assign(target=rng.random(n_rows) < expit(logits))


def make_smooth(n_rows: int = 6000) -> pd.DataFrame:
    """Friedman's first function, with little noise."""
    X, y = make_friedman1(n_rows, 8, noise=0.1, random_state=0)
    return pd.DataFrame(X).add_prefix("x").assign(target=y)


GENERATED = {
    "many_levels": make_many_levels,
    "rare_class": make_rare_class,
    "smooth": make_smooth,
}
