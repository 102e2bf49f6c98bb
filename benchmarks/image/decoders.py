"""ImageSegmenter's decoders: find and name digits that are blended into photographs."""

import numpy as np
import pandas as pd

from benchmarks.data.files import get_data_path
from benchmarks.harness import Metrics, Suite, format_mean_and_std, measure_cpu_time
from skdigest import ImageSegmenter
from skdigest.nn.decoders import UPSAMPLINGS

CONNECTIONS = {
    "skip and residual": {"residual": True},
    "skip": {"residual": False},
    "neither": {"residual": False, "skip": False},
}


def make_task() -> tuple[np.ndarray, np.ndarray]:
    """Return CIFAR-10 images with a digit inverted, and 1 where odd, 2 where even."""
    photographs = np.load(get_data_path("other/cifar10_6k.npz"))["X_train"][
        :3000
    ].astype(np.float32)
    mnist = np.load(get_data_path("other/mnist_10k.npz"))
    ink = np.pad(mnist["X"][:3000], [(0, 0), (2, 2), (2, 2)]).astype(np.float32)
    labels = 2 - mnist["y"][:3000, None, None] % 2
    return np.abs(photographs - ink[..., None]), (ink > 127) * labels


def run_trial(connections: str, upsampling: str, seed: int) -> Metrics:
    """Train on 2,500 images for 400 steps."""
    X, y = make_task()
    metrics = {}
    model = ImageSegmenter(
        upsampling,
        max_iter=400,
        device="cpu",
        random_state=seed,
        **CONNECTIONS[connections],
    )
    with measure_cpu_time(metrics, "Fit, CPU s"):
        model.fit(X[:2500], y[:2500])
    return metrics | {"Mean IoU, %": 100 * model.score(X[2500:], y[2500:])}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate overlap and time."""
    return "\n".join(
        format_mean_and_std(results, [name]) for name in ("Mean IoU, %", "Fit, CPU s")
    )


SUITE = Suite(
    "image_decoders", tuple(CONNECTIONS), UPSAMPLINGS, run_trial, format_report
)
