"""Extract the outputs of a network's layers."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn


def pool_features(features: Tensor, pooling: str) -> Tensor:
    """Reduce feature maps (n, channels, …) or tokens (n, steps, size) to vectors."""
    if features.ndim <= 2 or pooling == "flatten":
        return features.reshape(len(features), -1)
    if features.ndim > 3:
        features = features.flatten(2).transpose(1, 2)  # (n, positions, channels)
    if pooling == "first":
        return features[:, 0]
    if pooling == "max":
        return features.amax(dim=1)
    return features.mean(dim=1)


class LayerTap(nn.Module):
    """Wrap a module, so that it returns its output and those of named submodules.

    It adds permanent hooks to the module, so pass a copy of a shared one.

    Parameters
    ----------
    module : torch.nn.Module
        The network.
    layers : list of str
        Names of its submodules. "input" selects the module's input.
    pooling : {"mean", "max", "first", "flatten"} or None
        How feature maps and token sequences become vectors.
    """

    def __init__(
        self, module: nn.Module, layers: Sequence[str], pooling: str | None
    ) -> None:
        super().__init__()
        self.module = module
        self.layers = list(dict.fromkeys(layers))
        self.pooling = pooling
        self._thread_state = threading.local()
        submodules = dict(module.named_modules())
        self._conv1d_widths = {
            layer.out_channels
            for layer in module.modules()
            if isinstance(layer, nn.Conv1d)
        }
        self._taps_input = "input" in self.layers and "input" not in submodules
        for name in self.layers:
            if name == "input" and self._taps_input:
                continue
            if name not in submodules:
                children = [child for child, _ in module.named_children()]
                raise ValueError(f"layers names {name!r}; the module has {children}.")
            submodules[name].register_forward_hook(partial(self._record_output, name))

    def _record_output(
        self, name: str, layer: nn.Module, inputs: Any, output: Any
    ) -> None:
        features = output if isinstance(output, Tensor) else output[0]
        if self.pooling is not None:
            if features.ndim == 3 and features.shape[1] in self._conv1d_widths:
                # A 1-D convolution's channels are on axis 1, as in a feature map.
                features = features[..., None]
            features = pool_features(features, self.pooling)
        # A copy, because the next layer may work in place.
        self._thread_state.features[name] = features.clone()

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Run the module, and collect its layers' features.

        Parameters
        ----------
        x : Tensor
            The module's input.

        Returns
        -------
        output : Tensor
            The module's output.
        features : list of Tensor
            Those of each layer, from its last call.
        """
        recorded: dict[str, Tensor] = {}
        self._thread_state.features = recorded
        if self._taps_input:
            self._record_output("input", self.module, None, x)
        output = self.module(x)
        del self._thread_state.features
        for name in self.layers:
            if name not in recorded or len(recorded[name]) != len(x):
                raise ValueError(
                    f"Layer {name!r} gives no result with one entry per row. Select "
                    "other layers."
                )
        output = output if isinstance(output, Tensor) else output[0]
        return output, [recorded[name] for name in self.layers]
