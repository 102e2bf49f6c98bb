"""Build and validate the user's module, criterion and optimizer, as in skorch."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# The parameters that have nested parameters, such as ``module__width``.
CONFIGURABLE_PARAMETERS = ("module", "criterion", "optimizer")


def get_bound_arguments(factory: Any) -> dict[str, Any]:
    """Return the keyword arguments that are bound to a class or a function."""
    return dict(factory.keywords) if isinstance(factory, partial) else {}


def bind_argument(factory: Any, parameter: str, name: str, value: Any) -> partial[Any]:
    """Return ``factory``, the value of ``parameter``, with ``name=value`` bound."""
    if factory is None or isinstance(factory, nn.Module):
        raise ValueError(
            f"{parameter}__{name} needs a class in {parameter}; got {factory!r:.40}."
        )
    if (parameter, name) == ("optimizer", "lr"):
        raise ValueError("Invalid parameter 'optimizer__lr': set learning_rate.")
    try:
        inspect.signature(factory).bind_partial(**{name: value})
    except TypeError as error:
        raise ValueError(f"Invalid parameter '{parameter}__{name}': {error}.") from None
    return partial(factory, **{name: value})


def build_module(
    source: Any, input_shape: tuple[int, ...], n_outputs: int
) -> nn.Module:
    """Return a copy of ``source`` if it is a module, or else the module it builds."""
    if isinstance(source, nn.Module):
        return copy.deepcopy(source)
    module = source(input_shape, n_outputs) if _accepts_sizes(source) else source()
    if not isinstance(module, nn.Module):
        raise ValueError(f"module must build a torch module; got {module!r}.")
    return module


def _accepts_sizes(factory: Any) -> bool:
    """Return whether to call ``factory`` with the input shape and the output count."""
    signature = inspect.signature(factory)
    try:
        signature.bind_partial(None, None)
    except TypeError:
        return False
    if not _is_class(factory):
        return True
    # As in skorch, a class whose parameters all have defaults gets no arguments.
    first = next(iter(signature.parameters.values()))
    return first.default is first.empty or "shape" in first.name


def _is_class(factory: Any) -> bool:
    return isinstance(factory.func if isinstance(factory, partial) else factory, type)


@torch.no_grad()
def check_output(module: nn.Module, inputs: Tensor, n_outputs: int) -> Tensor:
    """Return ``module(inputs)``; raise unless its shape is (len(inputs), n_outputs)."""
    expected_shape = (len(inputs), n_outputs)
    requirement = f"module must map {tuple(inputs.shape)} to {expected_shape}"
    try:
        outputs = module.eval()(inputs)
    except RuntimeError as error:
        raise ValueError(f"{requirement}, but failed: {error}") from error
    if not isinstance(outputs, Tensor):
        raise ValueError(f"{requirement}, but it returned {type(outputs)}.")
    if outputs.shape != expected_shape:
        raise ValueError(f"{requirement}, but it returned {tuple(outputs.shape)}.")
    return outputs


def are_probabilities(outputs: Tensor) -> bool:
    """Return whether all rows are non-negative and sum to 1."""
    return bool((outputs >= 0).all() and (outputs.sum(dim=1) - 1).abs().max() < 1e-5)


def convert_to_logits(module: nn.Module, inputs: Any, probabilities: Tensor) -> Tensor:
    """Return the logarithm of a module's output, as a forward hook."""
    return probabilities.clamp(min=1e-30).log()


def make_row_loss(
    criterion: Any, is_weighted: bool, device: torch.device
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a copy of ``criterion`` that computes losses of shape (n_rows,)."""
    criterion = criterion() if _is_class(criterion) else copy.deepcopy(criterion)
    if isinstance(criterion, nn.Module):
        criterion.to(device)
    if hasattr(criterion, "reduction"):
        criterion.reduction = "none"
    if isinstance(criterion, nn.PoissonNLLLoss):
        criterion.log_input = False  # it gets predictions in the units of y

    def compute_losses(outputs: Tensor, targets: Tensor) -> Tensor:
        if isinstance(criterion, nn.NLLLoss):
            outputs = outputs.log_softmax(dim=1)
        try:
            losses: Tensor = criterion(outputs, targets)
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"criterion must take outputs of shape {tuple(outputs.shape)} and "
                f"targets of shape {tuple(targets.shape)}, but failed: {error}"
            ) from error
        if losses.ndim:
            return losses.reshape(len(outputs), -1).mean(dim=1)
        if is_weighted:
            raise ValueError(
                "criterion returns a scalar for a batch, but sample weights and an "
                "ensemble need a loss for each row. Return those, or pass n_members=1."
            )
        return losses.expand(len(outputs))

    return compute_losses


@torch.no_grad()
def needs_positive_predictions(criterion: Any, y: np.ndarray) -> bool:
    """Return whether y is non-negative, and ``criterion`` is undefined below 0."""
    if y.min() < 0 or y.max() == 0:
        return False
    targets = torch.tensor(y[:2], dtype=torch.float32).reshape(len(y[:2]), -1)
    compute_losses = make_row_loss(criterion, is_weighted=False, device=targets.device)
    try:
        losses = compute_losses(torch.full_like(targets, -1 - 2 * y.max()), targets)
    except ValueError:  # torch.distributions validates its arguments
        return True
    return not losses.isfinite().all()
