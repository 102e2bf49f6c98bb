"""
Synthetic digits
================

Draw images of each digit, and train a classifier on nothing else.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from skdigest import DRAGANSampler, NewSampClassifier

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

digits = load_digits()
sampler = DRAGANSampler(hidden_size=128, max_iter=1500, random_state=0)
sampler.fit(digits.images[::2], digits.target[::2])
images, labels = sampler.sample(2000, y=np.arange(2000) % 10)

classifier = NewSampClassifier(scale=False, C=0.01).fit(
    images.reshape(2000, -1), labels
)
print(
    "Accuracy on unseen real digits: "
    f"{classifier.score(digits.data[1::2], digits.target[1::2]):.3f}"
)

figure, ax = pyplot.subplots(figsize=(6, 3.1), layout="constrained")
framed = np.pad(images[:50], [(0, 0), (1, 1), (1, 1)])
ax.imshow(np.block([list(row) for row in framed.reshape(5, 10, 10, 10)]), cmap="gray_r")
ax.set_axis_off()
figure.savefig(output_directory / "digits.png", dpi=90)
