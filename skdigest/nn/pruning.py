"""Magnitude pruning (Han et al., 2015)."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from skdigest.nn.layers import find_weighted_layers
from skdigest.nn.tabular import MemberLinear


@contextmanager
def pruned(module: nn.Module, kept_share: float) -> Iterator[Callable[[], None]]:
    """Zero all but a fraction of the linear and convolutional weights, in place.

    This is a context manager. It keeps the weights that are largest relative to their
    layer's scale. Inside the block the others get no gradient, so an optimiser that is
    created there leaves them at zero.

    Parameters
    ----------
    module : torch.nn.Module
        The network, which is changed in place.
    kept_share : float
        The fraction of the weights that remains.

    Yields
    ------
    callable
        Zeroes them again. Call it after each step of an optimiser that mixes gradients,
        as SOAP does.
    """
    weights = [layer.weight for layer in find_weighted_layers(module).values()]
    with torch.no_grad():
        magnitudes = torch.cat(
            [_compute_relative_magnitudes(weight) for weight in weights]
        )
        n_retained = int(kept_share * len(magnitudes))
        flat_mask = torch.zeros_like(magnitudes)
        flat_mask[magnitudes.topk(n_retained, sorted=False).indices] = 1
    flat_masks = flat_mask.split([weight.numel() for weight in weights])
    masks = [
        mask.view_as(weight) for weight, mask in zip(weights, flat_masks, strict=True)
    ]

    @torch.no_grad()
    def apply_masks() -> None:
        torch._foreach_mul_(list[torch.Tensor](weights), masks)

    apply_masks()
    with ExitStack() as hooks:
        for weight, mask in zip(weights, masks, strict=True):
            hooks.enter_context(weight.register_hook(mask.mul))
        yield apply_masks


def _compute_relative_magnitudes(weight: torch.Tensor) -> torch.Tensor:
    """Return the flattened absolute values, divided by their root mean square."""
    root_mean_square = weight.square().mean().sqrt()
    return (weight.abs() / (root_mean_square + 1e-30)).flatten()


@torch.no_grad()
def remove_dead_units(network: nn.Module) -> None:
    """Narrow the blocks "hidden1", "hidden2", … of a network that is ready to predict.

    A unit is removed if its outgoing weights are zero, or if its incoming weights are,
    in which case its constant output is added to the next layer's bias. The outputs do
    not change. All members of an ensemble get the width that the widest one needs.

    Parameters
    ----------
    network : torch.nn.Module
        The network, which is changed in place and put into evaluation mode. One with
        other layers than plain dense ones in those blocks keeps its units.
    """
    network.eval()
    blocks = [
        block
        for name, block in network.named_children()
        if name.startswith(("hidden", "output"))
    ]
    # The last weighted layer of each block.
    layers: list[Any] = [
        [block, *find_weighted_layers(block).values()][-1] for block in blocks
    ]
    if any(type(layer) not in (nn.Linear, MemberLinear) for layer in layers):
        return
    for index in reversed(range(len(layers) - 1)):
        _remove_units_of_layer(blocks[index], layers[index], layers[index + 1])


def _remove_units_of_layer(block: nn.Module, layer: Any, next_layer: Any) -> None:
    """Remove the dead units of ``layer``, which is in ``block``."""
    incoming = _get_member_weights(layer)
    outgoing = _get_member_weights(next_layer)
    n_members, n_units = outgoing.shape[:2]
    parent = next(part for part in block.modules() if layer in list(part.children()))
    activation = nn.Sequential(*list(parent.children())[1:])

    # Fold the units without inputs into the next layer's bias.
    is_constant = ~incoming.any(dim=1).view(n_members, n_units)
    constants = activation(layer.bias[None]).view(n_members, n_units)
    next_layer.bias += ((constants * is_constant)[:, None] @ outgoing).flatten()
    outgoing *= ~is_constant[..., None]

    is_used = outgoing.any(dim=2)
    width = max(int(is_used.sum(dim=1).max()), 1)
    indices = (~is_used).argsort(dim=1, stable=True)[:, :width]  # (n_members, width)
    member_offsets = n_units * torch.arange(n_members, device=indices.device)
    flat_indices = (indices + member_offsets[:, None]).flatten()

    outgoing = outgoing.take_along_dim(indices[..., None], dim=1)
    if next_layer.weight.ndim == 3:
        next_layer.weight.data = outgoing
    else:
        next_layer.weight.data = outgoing[0].T.contiguous()
    if layer.weight.ndim == 3:
        layer.weight.data = incoming.take_along_dim(indices[:, None], dim=2)
    else:
        layer.weight.data = layer.weight[flat_indices]
    for tensor in (*parent.parameters(), *parent.buffers()):
        if tensor.ndim == 1:  # a bias, or a vector of batch norm
            tensor.data = tensor[flat_indices]


def _get_member_weights(layer: nn.Module) -> torch.Tensor:
    """Return a view of a layer's weights, of shape (members, inputs, outputs)."""
    weight = layer.get_parameter("weight").data
    return weight if weight.ndim == 3 else weight.T[None]
