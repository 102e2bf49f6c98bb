"""
Where is this map?
==================

Learn an invented world from a grey relief map, and locate images of it that are drawn
in another style.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from scipy.ndimage import gaussian_filter

from skdigest.image import ViewportLocator, cut_views

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)
bounds = (-180, -45, 180, 45)
widths = (35, 50)
heights = gaussian_filter(
    np.random.default_rng(0).normal(size=(180, 720)), 9, mode="wrap"
)
relief = np.tanh(200 * heights) + 10 * heights
atlas = np.where(heights[..., None] > 0, [0.95, 0.9, 0.7], [0.5, 0.7, 0.9])

locator = ViewportLocator(hidden_size=8, max_iter=150, random_state=0)
locator.fit(*cut_views(relief, bounds, 2000, widths=widths, random_state=0))
images, boxes = cut_views(atlas, bounds, 200, widths=widths, size=64, random_state=1)
print(f"Found: {locator.score(images, boxes):.0%}")

figure = pyplot.figure(figsize=(9, 4.6), layout="constrained")
axes = figure.subplot_mosaic("ABCD;WWWW")
axes["W"].imshow(relief, cmap="gray", alpha=0.4, extent=(-180, 180, -45, 45))
axes["W"].set(xlabel="longitude", ylabel="latitude")
for name, image, box in zip("ABCD", images, locator.predict(images[:4]), strict=False):
    axes[name].imshow(image)
    is_located = not np.isnan(box).any()
    title = f"Image {name}" if is_located else f"Image {name}: no answer"
    axes[name].set(title=title, xticks=[], yticks=[])
    if is_located:
        west, south, east, north = box
        for left in (west, west - 360):  # a box may cross the 180th meridian
            size = (east - west) % 360, north - south
            axes["W"].add_patch(
                pyplot.Rectangle((left, south), *size, fill=False, color="C3")
            )
        axes["W"].text(west + 2, south + 2, name, color="C3", weight="bold")
figure.savefig(output_directory / "maps.png", dpi=90)
