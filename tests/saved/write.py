"""Save each branch that has no files yet in the current format, with its outputs.

Run it as ``python -m tests.saved.write`` for a release. Those files never change.
"""

import lzma
import pickle
import warnings
from pathlib import Path

import numpy as np
import skops.io

from skdigest._base.serialization import FORMAT_VERSION
from tests.saved.branches import BRANCHES
from tests.saved.outputs import compute_outputs

FIXTURE_DIRECTORY = Path(__file__).parent


def make_compressible(model):
    """Repeat some values through each large array of weights, to keep files small."""
    for estimator in [
        model,
        getattr(model, "estimator_", None),
        *getattr(model, "estimators_", []),
    ]:
        weights = getattr(estimator, "weights_", None)
        for array in weights.values() if isinstance(weights, dict) else ():
            if isinstance(array, np.ndarray) and array.size > 2000:
                array[:] = np.resize(array.flat[:251], array.shape)
    return pickle.loads(pickle.dumps(model))  # Loading rebuilds the networks.


def write_fixture(branch, path):
    model = make_compressible(branch.fit())
    X, y = branch.make_test_rows()
    files = {"pickle": pickle.dumps(model, protocol=4)}
    if not branch.has_user_objects:
        files["skops"] = skops.io.dumps(model)
    if hasattr(model, "to_json"):
        files["json"] = model.to_json()
    outputs = compute_outputs(model, X, y, exclude=branch.unsupported_methods)
    record = {"files": files, "X": X, "y": y, "outputs": outputs}
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(lzma.compress(pickle.dumps(record, protocol=4)))


def read_fixture(path):
    """Return a branch's saved files by kind, the rows, and each method's output."""
    return pickle.loads(lzma.decompress(path.read_bytes()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The tiny models warn about their quality.
    for name, branch in BRANCHES.items():
        path = FIXTURE_DIRECTORY / f"format_{FORMAT_VERSION}" / f"{name}.xz"
        if not path.exists():
            write_fixture(branch, path)
