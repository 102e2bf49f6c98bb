"""Test whether an explanation depends on the model and on the labels at all."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import delayed
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from torch import Tensor, nn

from skdigest._base.arrays import normalize_rows
from skdigest._base.parallel import run_jobs
from skdigest._base.parameters import (
    NONE,
    Constraint,
    IntegerRange,
    RealRange,
    check_parameters,
    make_rng,
)
from skdigest._base.results import Result
from skdigest._base.torch_modes import suspend_torch_modes
from skdigest._training.devices import make_generator
from skdigest._training.inference import prepare_inference
from skdigest.neural import NeuralClassifier
from skdigest.neural.backbone import Backbone, fit_network_copy, is_pretrained

# Time bounds on the maps, and on the refit with permuted labels.
MAX_EXPLAINED_ROWS = 100
MAX_PERMUTED_ROWS = 1000
# Fewer inputs give no meaningful rank correlation.
MIN_INPUTS = 4


@dataclass(frozen=True)
class SaliencyResult(Result):
    """The similarity of randomised networks' maps to the original; a row per test.

    Attributes
    ----------
    test : ndarray
        "intact", "cascading", "independent" or "permuted labels".
    layer : ndarray
        The layer that was randomised; in a cascade, with all those above it.
    similarity, absolute_similarity : ndarray
        The mean rank correlation of the maps, and of their absolute values.
    threshold : float
        The rank correlation from which two maps count as similar.
    passed : bool
        Whether ``similarity`` reaches the threshold for the intact network, which
        noise does not, and stays below it in each cascade and under permuted labels.
    """

    test: np.ndarray
    layer: np.ndarray
    similarity: np.ndarray
    absolute_similarity: np.ndarray
    threshold: float
    passed: bool


@suspend_torch_modes()
def saliency_sanity_check(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    attribution: Any = None,
    n_repeats: int = 3,
    threshold: float = 0.7,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> SaliencyResult:
    """Randomise a copy of a network, and test whether its saliency maps change.

    These are the tests of Adebayo et al. (2018). Passing does not prove a map correct.

    Parameters
    ----------
    estimator : fitted NeuralClassifier or skorch net, or a torch module
        Or a pipeline that ends in one. It is not changed.
    X : table or images
        The first 100 rows are explained, each for its predicted class.
    y : array-like of shape (n_samples,), default=None
        If given, a copy is also fitted to up to 1,000 rows with permuted labels.
    attribution : callable or Captum class, default=None
        ``attribution(module, inputs, classes)`` returns a map for each input. A class
        such as ``captum.attr.GuidedBackprop`` is taken as it is. None is the gradient.
    n_repeats : int, default=3
        The random networks for each test of the weights.
    threshold : float, default=0.7
        The rank correlation from which two maps count as similar.
    n_jobs : int, default=None
        The processes that fit in parallel; None is one, and -1 one for each core.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.

    Returns
    -------
    SaliencyResult
        The similarity in each test, and whether the method has ``passed``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skdigest import NeuralClassifier, saliency_sanity_check
    >>> X, y = load_digits(return_X_y=True)
    >>> model = NeuralClassifier(max_iter=3, random_state=0).fit(X, y)
    >>> saliency_sanity_check(model, X, random_state=0).passed
    True
    """
    arguments = {
        "attribution": attribution,
        "n_repeats": n_repeats,
        "threshold": threshold,
        "n_jobs": n_jobs,
        "random_state": random_state,
    }
    constraints = {
        "attribution": Constraint("a callable", callable) | NONE,
        "n_repeats": IntegerRange(1),
        "threshold": RealRange(0, 1),
    }
    check_parameters("saliency_sanity_check", arguments, constraints)
    if y is not None and is_pretrained(estimator):
        raise ValueError(
            "y must be None if estimator is a torch module or is frozen, as it cannot "
            "be refitted."
        )
    rng = make_rng(random_state)
    backbone = Backbone(estimator)
    module = backbone.module
    rows = backbone.read_rows(X)
    inputs = backbone.to_tensor(rows[:MAX_EXPLAINED_ROWS])
    with prepare_inference(module, inputs.numel()):
        logits = module(inputs)
    if inputs[0].numel() < MIN_INPUTS or logits.shape[1:] < (2,):
        raise ValueError(
            f"Saliency maps need {MIN_INPUTS} or more inputs and a logit for each "
            f"class; got {inputs[0].numel()} inputs and logits of shape "
            f"{tuple(logits.shape)}."
        )
    classes = logits.argmax(dim=1)
    original_maps = _compute_maps(attribution, module, inputs, classes)
    explanation = Explanation(attribution, module, inputs, classes, original_maps)

    tests = _list_randomization_tests(module)
    jobs = [
        delayed(_run_randomization_test)(
            explanation, test.randomized_layers, n_repeats, test_rng
        )
        for test, test_rng in zip(tests, rng.spawn(len(tests)), strict=True)
    ]
    if y is not None:
        tests.append(SanityTest("permuted labels", "", []))
        jobs.append(
            delayed(_run_permutation_test)(explanation, estimator, X, y, len(rows), rng)
        )
    similarity, absolute_similarity = np.transpose(list(run_jobs(jobs, n_jobs)))

    test_names = np.array([test.name for test in tests])
    must_differ = np.isin(test_names, ["cascading", "permuted labels"])
    intact_similarity = similarity[0]
    return SaliencyResult(
        test=test_names,
        layer=np.array([test.layer for test in tests]),
        similarity=similarity,
        absolute_similarity=absolute_similarity,
        threshold=threshold,
        passed=bool(intact_similarity >= threshold > similarity[must_differ].max()),
    )


class Explanation(NamedTuple):
    """The intact module's saliency ``maps``, and what they were computed from."""

    attribution: Callable[..., Any] | None
    module: nn.Module
    inputs: Tensor
    classes: Tensor
    maps: np.ndarray


class SanityTest(NamedTuple):
    """One row of a ``SaliencyResult``, and the layers that its test randomises."""

    name: str
    layer: str
    randomized_layers: list[str]


def _list_randomization_tests(module: nn.Module) -> list[SanityTest]:
    """Return the intact test, then two for each weight layer from the output down."""
    layers = [
        name
        for name, layer in module.named_modules()
        if any(weight.ndim > 1 for weight in layer.parameters(recurse=False))
    ]
    layers.reverse()
    tests = [SanityTest("intact", "", [])]
    for count, layer in enumerate(layers, start=1):
        tests.append(SanityTest("cascading", layer, layers[:count]))
    return tests + [SanityTest("independent", layer, [layer]) for layer in layers]


def compute_similarities(first: np.ndarray, second: np.ndarray) -> list[float]:
    """Return the mean rank correlation of maps, and that of their absolute values."""
    return [
        _compute_mean_rank_correlation(first, second),
        _compute_mean_rank_correlation(np.abs(first), np.abs(second)),
    ]


def _compute_mean_rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean of Spearman's correlation by row; it is 1 for equal rows."""

    def standardize_ranks(maps: np.ndarray) -> np.ndarray:
        mean_rank = (maps.shape[1] + 1) / 2
        return normalize_rows(rankdata(maps, axis=1) - mean_rank)

    correlations = np.sum(standardize_ranks(first) * standardize_ranks(second), axis=1)
    is_equal = (first == second).all(axis=1)
    return float(np.where(is_equal, 1, correlations).mean())


def _run_randomization_test(
    original: Explanation, layers: list[str], n_repeats: int, rng: np.random.Generator
) -> Any:
    """Return the mean similarities to the maps of copies with random ``layers``."""
    similarities = []
    for _ in range(n_repeats):
        randomized = _randomize_layers(original.module, layers, rng)
        maps = _compute_maps(
            original.attribution, randomized, original.inputs, original.classes
        )
        similarities.append(compute_similarities(original.maps, maps))
    return np.mean(similarities, axis=0)


def _run_permutation_test(
    original: Explanation,
    estimator: Any,
    X: Any,
    y: Any,
    n_rows: int,
    rng: np.random.Generator,
) -> Any:
    """Return the similarities to the maps of a copy fitted on permuted labels."""
    refitted = Backbone(_fit_permuted_labels(estimator, X, y, n_rows, rng))
    inputs = refitted.to_tensor(refitted.read_rows(X)[:MAX_EXPLAINED_ROWS])
    if inputs.shape != original.inputs.shape:
        raise ValueError(
            "The test with permuted labels needs all training categories in X. "
            "Pass more rows, or y=None."
        )
    maps = _compute_maps(
        original.attribution, refitted.module, inputs, original.classes
    )
    return compute_similarities(original.maps, maps)


def _compute_maps(
    attribution: Callable[..., Any] | None,
    module: nn.Module,
    inputs: Tensor,
    classes: Tensor,
) -> np.ndarray:
    """Return flattened saliency maps of shape (n_samples, n_inputs)."""
    with prepare_inference(module, inputs.numel()), torch.enable_grad():
        inputs = inputs.clone().requires_grad_()
        if attribution is None:
            class_logits = module(inputs).gather(1, classes[:, None])
            (maps,) = torch.autograd.grad(class_logits.sum(), inputs)
        elif hasattr(attribution, "attribute"):  # a Captum class
            maps = attribution(module).attribute(inputs, target=classes)
        else:
            maps = torch.as_tensor(attribution(module, inputs, classes))
    if len(maps) != len(inputs) or not maps.isfinite().all():
        raise ValueError("attribution must return a finite map for each input.")
    return maps.detach().flatten(1).cpu().numpy()


def _randomize_layers(
    module: nn.Module, layers: list[str], rng: np.random.Generator
) -> nn.Module:
    """Return a copy whose ``layers`` have Gaussian weights of the same mean square."""
    module = copy.deepcopy(module)
    generator = make_generator(rng)
    for layer in layers:
        for weight in module.get_submodule(layer).parameters(recurse=False):
            noise = torch.randn(weight.shape, generator=generator, dtype=torch.float32)
            weight.data = noise.to(weight) * weight.square().mean().sqrt()
    return module


def _fit_permuted_labels(
    estimator: Any, X: Any, y: Any, n_rows: int, rng: np.random.Generator
) -> Any:
    """Return a copy that is fitted on a sample of X with permuted labels."""
    labels = np.asarray(y)
    # One row of each class is included, so that the network has the same outputs.
    _, first_rows = np.unique(labels, return_index=True)
    indices = np.union1d(first_rows, rng.permutation(n_rows)[:MAX_PERMUTED_ROWS])
    permuted_labels = rng.permutation(labels[indices])

    estimator = clone(estimator)
    network = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    if isinstance(network, NeuralClassifier):
        # Regularisation would keep the network from memorising the labels.
        network.set_params(
            early_stopping=False, dropout=0, weight_decay=0, max_iter=50, tol=1e-2
        )
    X_sample = _safe_indexing(X, indices)
    return fit_network_copy(estimator, X_sample, permuted_labels, None, rng)
