"""
What an image flow has learned
==============================

Fit the convolutional flow on digits with few labels. Then draw each class, walk from
one digit to another, and move a channel of the flow to see what it stands for.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from skdigest import FlowGMMClassifier

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

digits = load_digits()
images = digits.images
y = digits.target
y_partial = np.where(np.arange(len(y)) < 200, y, -1)
model = FlowGMMClassifier(max_iter=400, random_state=0).fit(images, y_partial)
print(f"Digits from 200 labels: {model.score(images[200:], y[200:]):.3f}")

start, end = model.transform(images[[0, 7]])
shifts = np.linspace(-3, 3, 10)
rows = {
    "A draw of each class": model.sample(10, y=model.classes_)[0],
    "Each class's latent mean": model.inverse_transform(model.means_),
    "From a 0 to a 7 in the latent space": model.inverse_transform(
        np.linspace(start, end, 10)
    ),
    "Channel 0 of the fourth coupling, from -3 to 3": model.move_channel(
        images[[3]], 3, 0, shifts
    )[0],
}
figure, axes = pyplot.subplots(len(rows), figsize=(8, 5), layout="constrained")
for ax, (title, row) in zip(axes, rows.items(), strict=True):
    framed = np.pad(row, [(0, 0), (0, 0), (0, 1)])
    ax.imshow(np.hstack(framed), cmap="gray_r", vmin=0, vmax=16)
    ax.set_title(title, loc="left")
    ax.set_axis_off()
figure.savefig(output_directory / "digit_flow.png", dpi=90)
