"""Test a classifier on perturbations that were computed for other models."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from joblib import delayed

from skdigest._base.arrays import apply_in_chunks
from skdigest._base.parallel import run_jobs
from skdigest._base.parameters import (
    IntegerRange,
    ListOf,
    RealRange,
    check_parameters,
    make_rng,
)
from skdigest._base.results import Result
from skdigest._inputs import Table, find_class_indices, read_vector
from skdigest._training.inference import prepare_inference
from skdigest._training.tensors import as_tensor
from skdigest.inspection._perturbations import ImageConstraint, TableConstraint
from skdigest.neural import NeuralClassifier
from skdigest.neural.backbone import Backbone

# More steps give a stronger attack, at a gradient each.
N_STEPS = 8
# A memory bound on one backward pass.
CHUNK_ROWS = 256


@dataclass(frozen=True)
class TransferResult(Result):
    """A classifier's accuracy; a row for each size of perturbation, from 0.

    Attributes
    ----------
    epsilon : ndarray
        The size of the perturbation, in standard deviations.
    attacked : ndarray
        The accuracy on the adversarial rows.
    control : ndarray
        The accuracy under the same perturbations, each flipped upside down for images
        and given to another row for tables.
    surrogates : ndarray
        The surrogates' own accuracy on the adversarial rows.
    moved : ndarray
        The fraction of X's cells that the attack changed.
    """

    epsilon: np.ndarray
    attacked: np.ndarray
    control: np.ndarray
    surrogates: np.ndarray
    moved: np.ndarray


def adversarial_transfer(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    epsilons: Any = (0.05, 0.1, 0.2),
    training: tuple[Any, Any] | None = None,
    n_surrogates: int = 3,
    categorical_features: Any = None,
    image_shape: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> TransferResult:
    """Attack an ensemble of networks, and test any classifier on the result.

    This follows Elsayed et al. (2018). A small loss does not prove a model robust: an
    attack on the model itself can be stronger.

    Parameters
    ----------
    estimator : fitted classifier
        Only its ``predict`` is used.
    X : table or images
        Rows that the estimator was not trained on.
    y : array-like of shape (n_samples,)
        Their labels.
    epsilons : list of float, default=(0.05, 0.1, 0.2)
        The largest change of a value, in standard deviations of its column or of all
        pixels. Values stay within their range, and in a table integers stay integers:
        those of a row pool their budget, which a few of them spend on unit steps.
        Categories, binary columns, dates and missing values do not change.
    training : tuple of X and y, default=None
        The surrogates' training data; by default X and y.
    n_surrogates : int, default=3
        The networks that are attacked together.
    categorical_features : list of str, int or bool, default=None
        Numeric columns that hold category codes, by name, position or mask.
    image_shape : tuple of int, default=None
        Reads flat rows as images of (height, width), with channels first or last.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.

    Returns
    -------
    TransferResult
        The accuracy under the attack and under its control, for each size.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> from skdigest import adversarial_transfer
    >>> X, y = load_wine(return_X_y=True)
    >>> trees = ExtraTreesClassifier(random_state=0).fit(X[::2], y[::2])
    >>> result = adversarial_transfer(trees, X[1::2], y[1::2], epsilons=[0.6])
    >>> bool(result.attacked[1] < result.control[1] - 0.2)
    True
    """
    arguments = {
        "epsilons": epsilons,
        "n_surrogates": n_surrogates,
        "n_jobs": n_jobs,
        "random_state": random_state,
    }
    constraints = {"epsilons": ListOf(RealRange(0)), "n_surrogates": IntegerRange(1)}
    check_parameters("adversarial_transfer", arguments, constraints)
    rng = make_rng(random_state)
    X_train, y_train = training or (X, y)
    unfitted_surrogates = [
        NeuralClassifier(
            categorical_features=categorical_features,
            image_shape=image_shape,
            random_state=seed,
        )
        for seed in rng.integers(2**31, size=n_surrogates).tolist()
    ]
    jobs = (
        delayed(surrogate.fit)(X_train, y_train) for surrogate in unfitted_surrogates
    )
    surrogates = list(run_jobs(jobs, n_jobs))

    backbones = [Backbone(surrogate) for surrogate in surrogates]
    rows = backbones[0].read_rows(X)
    y = read_vector(y, len(rows))
    labels = find_class_indices(y, surrogates[0].classes_)
    encoding = backbones[0].encoding
    constraint: ImageConstraint | TableConstraint
    if encoding is None:
        constraint = ImageConstraint(rows, np.shape(X)[1:], image_shape)
    else:
        constraint = TableConstraint(rows, Table(X), encoding)

    def compute_accuracy(models: list[Any], data: Any) -> float:
        return float(np.mean([np.mean(model.predict(data) == y) for model in models]))

    clean_accuracy = compute_accuracy([estimator], X)
    attacked_accuracies = [clean_accuracy]
    control_accuracies = [clean_accuracy]
    surrogate_accuracies = [compute_accuracy(surrogates, X)]
    changed_fractions = [0.0]
    for epsilon in epsilons:
        perturbation = _run_gradient_attack(backbones, labels, constraint, epsilon)
        X_adversarial = constraint.apply_perturbation(perturbation)
        control = constraint.make_control(perturbation, rng)
        X_control = constraint.apply_perturbation(control)
        attacked_accuracies.append(compute_accuracy([estimator], X_adversarial))
        control_accuracies.append(compute_accuracy([estimator], X_control))
        surrogate_accuracies.append(compute_accuracy(surrogates, X_adversarial))
        changed_fractions.append(float(np.mean(perturbation != 0)))

    if not any(changed_fractions):
        warnings.warn(
            f"With epsilons={epsilons!r} the attack changed no value of X, so the "
            "result is uninformative. Raise epsilons.",
            stacklevel=2,
        )
    return TransferResult(
        epsilon=np.array([0.0, *epsilons]),
        attacked=np.array(attacked_accuracies),
        control=np.array(control_accuracies),
        surrogates=np.array(surrogate_accuracies),
        moved=np.array(changed_fractions),
    )


def _run_gradient_attack(
    backbones: list[Backbone],
    labels: np.ndarray,
    constraint: ImageConstraint | TableConstraint,
    epsilon: float,
) -> np.ndarray:
    """Return a perturbation of the rows, by projected sign-gradient ascent."""
    rows = constraint.rows
    scales = constraint.scales
    perturbation = np.zeros(rows.shape, rows.dtype)
    gradient_sum = np.zeros(rows.shape, rows.dtype)
    for _ in range(N_STEPS):
        input_gradients = _compute_gradients(backbones, rows + perturbation, labels)
        gradients = constraint.align_gradients(input_gradients)
        gradient_sum += gradients
        perturbation += 2 / N_STEPS * epsilon * scales * np.sign(gradients)
        perturbation = perturbation.clip(-epsilon * scales, epsilon * scales)
        perturbed = (rows + perturbation).clip(constraint.low, constraint.high)
        perturbation = np.nan_to_num(perturbed - rows) * (scales > 0)
    return constraint.round_perturbation(perturbation, gradient_sum, epsilon)


def _compute_gradients(
    backbones: list[Backbone], rows: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the gradient of the surrogates' summed loss by their scaled inputs."""

    @torch.enable_grad()
    def compute_chunk_gradients(indices: np.ndarray) -> np.ndarray:
        inputs = backbones[0].to_tensor(rows[indices]).requires_grad_()
        targets = as_tensor(labels[indices], inputs.device)
        losses = [
            torch.nn.functional.cross_entropy(backbone.module(inputs), targets)
            for backbone in backbones
        ]
        (gradients,) = torch.autograd.grad(torch.stack(losses).sum(), inputs)
        return gradients.cpu().numpy()

    indices = np.arange(len(rows))
    with prepare_inference(backbones[0].module, rows.size):
        return apply_in_chunks(compute_chunk_gradients, indices, CHUNK_ROWS)
