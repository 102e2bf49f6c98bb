"""
Choosing a dimension
====================

Choose how many components to keep, and remove noise with them. Then count the factors
of a test with right and wrong answers.

Run it with an output directory for the plots.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from skdigest.decomposition import PIPDimensionSelector, PIPLossDisplay, ScreeDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

clean = load_digits().data
noisy = clean + np.random.default_rng(0).normal(0, 5, clean.shape)

selector = PIPDimensionSelector().fit(noisy)
for name, model in {
    "PIP": selector,
    "95% of the variance": PCA(0.95).fit(noisy),
}.items():
    error = np.std(model.inverse_transform(model.transform(noisy)) - clean)
    print(f"{name}: {model.n_components_} dimensions, error {error:.2f}")

display = PIPLossDisplay.from_estimator(selector)
display.ax_.set_title("Noisy digits")
display.figure_.savefig(output_directory / "dimension.png", dpi=90)

# Five abilities with six items each, from easy to hard, and many tiny common causes.
rng = np.random.default_rng(0)
abilities = rng.normal(size=(5000, 5)).repeat(6, axis=1)
minor_factors = rng.normal(size=(5000, 20)) @ rng.normal(0, 0.07, (20, 30))
latent = 0.7 * abilities + minor_factors + rng.normal(0, 0.65, abilities.shape)
is_correct = latent > np.tile(np.linspace(-1.5, 1.5, 6), 5)

selector = PIPDimensionSelector().fit(is_correct)
print(f"The test has {selector.n_factors_} factors")
scree = ScreeDisplay.from_estimator(selector)
scree.ax_.set_title("30 binary items")
scree.figure_.savefig(output_directory / "scree.png", dpi=90)
