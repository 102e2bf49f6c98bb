"""
Auditing a model
================

Before a release: which inputs does the model need, and can small changes fool it?

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

from matplotlib import pyplot
from sklearn.model_selection import train_test_split
from statsmodels.datasets import fair

from skdigest import GA2MClassifier, inspection

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 3.6), layout="constrained")

X = fair.load_pandas().data
y = X.pop("affairs") > 0
X, X_test, y, y_test = train_test_split(X, y, random_state=0)
model = GA2MClassifier(interactions=0, random_state=0).fit(X, y)

newer = X_test.assign(age=12 * X_test["age"])  # someone has switched to months
inputs = inspection.feature_dependencies(model, X, y, X_new=newer, scoring="roc_auc")
print("Removable:", *inputs.feature[inputs.removable])
print("Unstable:", *inputs.feature[inputs.unstable])
inspection.DependencyDisplay.from_result(inputs, ax=left)

attack = inspection.adversarial_transfer(
    model, X_test, y_test, epsilons=[0.4, 0.8, 1.2], random_state=0
)
print(
    "Lost to the attack, beyond the control: "
    f"{attack.control[-1] - attack.attacked[-1]:.3f}"
)
inspection.TransferDisplay.from_result(attack, ax=right)
figure.savefig(output_directory / "audit.png", dpi=90)
