"""ImageRegressor on CIFAR-10: twice the resolution, and colour for grey images."""

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from skdigest import ImageRegressor

BASELINE = "Bicubic, or grey"


def resize_images(images: np.ndarray, side: int) -> np.ndarray:
    """Resize bicubically."""
    return np.array(
        [Image.fromarray(i).resize((side, side), Image.BICUBIC) for i in images]
    )


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Train on 2,500 images, and return the PSNR on 500 others."""
    y = np.load(get_data_path("other/cifar10_6k.npz"))["X_train"][:3000]
    X = resize_images(y, 16) if dataset == "super-resolution" else y.mean(axis=3)
    if method == BASELINE:
        baseline = resize_images(X, 32) if X.ndim == 4 else X[..., None]
        error = np.mean((baseline[2500:] - y[2500:].astype(float)) ** 2)
        return {"psnr": 10 * np.log10(255**2 / error)}
    model = ImageRegressor(skip=method == "With skips", device="cpu", random_state=seed)
    return {"psnr": model.fit(X[:2500], y[:2500]).score(X[2500:], y[2500:])}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each task."""
    return format_table(pivot_metric(results, "psnr").round(2), "PSNR, dB")


SUITE = Suite(
    "image_restoration",
    (BASELINE, "With skips", "Without skips"),
    ("super-resolution", "colourisation"),
    run_trial,
    format_report,
    n_seeds=1,
)
