"""An ImageNet ResNet-18 for grey images, built from its published weights."""

from collections import OrderedDict

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn


class Block(nn.Module):
    """The basic residual block, under the names that the weights use."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        stride = n_outputs // n_inputs
        self.conv1 = nn.Conv2d(n_inputs, n_outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(n_outputs, n_outputs, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(n_outputs)
        self.bn2 = nn.BatchNorm2d(n_outputs)
        projection = (
            nn.Conv2d(n_inputs, n_outputs, 1, stride, bias=False),
            nn.BatchNorm2d(n_outputs),
        )
        self.downsample = nn.Sequential(*(projection if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        """Add the residual to the input."""
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (residual + self.downsample(x)).relu()


class ImageNetPreprocessing(nn.Module):
    """Turn grey levels of shape (n, 28, 28) into ImageNet's input, at 64 pixels."""

    def forward(self, x: Tensor) -> Tensor:
        """Resize and standardise."""
        mean = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
        std = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
        resized = nn.functional.interpolate(x[:, None] / 255, 64, mode="bilinear")
        return (resized - mean) / std


def load_resnet18() -> nn.Module:
    """Download the weights and return the network."""
    blocks: dict[str, nn.Module] = {
        "enlarge": ImageNetPreprocessing(),
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, 1),
    }
    for number, size in enumerate((64, 128, 256, 512), 1):
        blocks[f"layer{number}"] = nn.Sequential(
            Block(max(size // 2, 64), size), Block(size, size)
        )
    blocks |= {
        "pool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, 1000),
    }
    network = nn.Sequential(OrderedDict(blocks))
    network.load_state_dict(
        load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    return network.eval()
