"""
Augmenting and segmenting
=========================

Rank augmentations for a few digits, and recover their strokes from under noise.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from skdigest import ImageSegmenter, NeuralClassifier, compare_augmentations

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
digits = load_digits()

ranking = compare_augmentations(
    NeuralClassifier(random_state=0),
    digits.images[:300],
    digits.target[:300],
    ["rotate", "flip"],
    n_epochs=5,
    cv=2,
)
for name, gain in zip(ranking["augmentation"], ranking["gain"], strict=True):
    print(f"{name:<8}{gain:+.3f}")

strokes = digits.images > 8
noisy = np.random.default_rng(0).normal(digits.images, 6)
segmenter = ImageSegmenter("depth_to_space", depth=2, random_state=0).fit(
    noisy[200:], strokes[200:]
)
print(
    f"Overlap with the true strokes: {segmenter.score(noisy[:200], strokes[:200]):.3f}"
)

figure, rows = pyplot.subplots(2, figsize=(8, 2.6), layout="constrained")
panels = {"Noisy": noisy[:10], "Segmented": segmenter.predict(noisy[:10])}
for ax, (title, images) in zip(rows, panels.items(), strict=True):
    ax.imshow(np.hstack(images), cmap="gray_r")
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig(output_directory / "strokes.png", dpi=90)
