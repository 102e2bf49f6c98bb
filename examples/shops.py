"""
A new shop from five days
=========================

Each simulated shop sells most at its own temperature. Learn that from 150 shops, and
fit new ones from five rows each.

Run it with an output directory for the plot.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot

from skdigest import MAMLRegressor
from skdigest.transfer import TaskWarning

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
size, best_temperature = rng.uniform([40, 5], [120, 25], (180, 2)).T
shops = np.arange(180).repeat(20)
X = rng.uniform(0, 30, (len(shops), 1))


def compute_demand(shop: np.ndarray | int, degrees: np.ndarray) -> np.ndarray:
    return size[shop] * np.exp(-(((degrees - best_temperature[shop]) / 12) ** 2))


y = compute_demand(shops, X[:, 0]) + rng.normal(0, 2, len(shops))
train_mask = shops < 150
# The model is shown before it adapts, too.
warnings.simplefilter("ignore", TaskWarning)
model = MAMLRegressor(n_shots=5, max_iter=300, random_state=0)
model.fit(X[train_mask], y[train_mask], groups=shops[train_mask])
unadapted_score = model.score(X[~train_mask], y[~train_mask])
print(f"R² in new shops, before adapting: {unadapted_score:.2f}")
adapted_score = model.score(X[~train_mask], y[~train_mask], groups=shops[~train_mask])
print(f"After five rows of each: {adapted_score:.2f}")

figure, axes = pyplot.subplots(
    1, 3, figsize=(8, 2.7), sharey=True, layout="constrained"
)
grid = np.linspace(0, 30)[:, None]
for shop, ax in enumerate(axes, 150):
    support = np.flatnonzero(shops == shop)[:5]
    ax.plot(grid, compute_demand(shop, grid), "k:", label="true")
    ax.plot(grid, model.predict(grid), color="silver", label="typical shop")
    ax.plot(grid, model.adapt(X[support], y[support]).predict(grid), label="adapted")
    ax.plot(X[support], y[support], "C0o", label="its rows")
    ax.set_xlabel("Temperature, °C")
axes[0].set_ylabel("Sales")
figure.legend(*ax.get_legend_handles_labels(), loc="outside right upper", frameon=False)
figure.savefig(output_directory / "shops.png", dpi=90)
