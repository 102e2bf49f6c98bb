"""Find the data files, in ``SKDIGEST_DATA`` or in a system package."""

import gzip
import os
from pathlib import Path

import numpy as np


def get_data_path(name: str) -> Path:
    """Return the path of a data file, or say how to provide it."""
    path = Path(os.environ.get("SKDIGEST_DATA", "")) / name
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist. Set SKDIGEST_DATA to the directory that "
            "docs/benchmarks/data.md describes."
        )
    return path


def load_fashion_mnist(part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the images and labels of "train" or "t10k", from Debian's package."""

    def read_file(name: str, header: int) -> np.ndarray:
        path = Path("/usr/share/datasets/fashion-mnist") / f"{part}-{name}-ubyte.gz"
        return np.frombuffer(
            gzip.decompress(path.read_bytes()), np.uint8, offset=header
        )

    return read_file("images-idx3", 16).reshape(-1, 28, 28), read_file("labels-idx1", 8)
