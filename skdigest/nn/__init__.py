"""Plain torch layers, losses and optimisers, usable without scikit-learn.

Everything random takes a ``torch.Generator``, so that it is repeatable and does not use
torch's global generator. Weights are created on the generator's device.
"""

from skdigest.nn.adversarial import dragan_penalty
from skdigest.nn.augmentations import AUGMENTATIONS
from skdigest.nn.decoders import BilinearAdditive, EncoderDecoder, Upsampler
from skdigest.nn.factors import FactorModel
from skdigest.nn.features import LayerTap
from skdigest.nn.flows import AffineCoupling, CouplingFlow
from skdigest.nn.image_flows import ImageFlow
from skdigest.nn.layers import (
    CoordConv2d,
    Dropout,
    dense_stack,
    reverse_gradient,
    seeded,
)
from skdigest.nn.losses import (
    DropMaxOutput,
    VarianceConstancyLoss,
    dropmax_loss,
    focal_loss,
)
from skdigest.nn.networks import MLP, ConvNet
from skdigest.nn.optimizers import SOAP, YellowFin
from skdigest.nn.pruning import pruned, remove_dead_units
from skdigest.nn.recurrent import GRUICell
from skdigest.nn.relational import RelationalMemory
from skdigest.nn.resnet import WideResNet
from skdigest.nn.sequences import Attention, RecurrentEncoder
from skdigest.nn.tabular import TabularEnsemble
from skdigest.nn.variational import VariationalLinear

__all__ = [
    "AUGMENTATIONS",
    "MLP",
    "SOAP",
    "AffineCoupling",
    "Attention",
    "BilinearAdditive",
    "ConvNet",
    "CoordConv2d",
    "CouplingFlow",
    "DropMaxOutput",
    "Dropout",
    "EncoderDecoder",
    "FactorModel",
    "GRUICell",
    "ImageFlow",
    "LayerTap",
    "RecurrentEncoder",
    "RelationalMemory",
    "TabularEnsemble",
    "Upsampler",
    "VarianceConstancyLoss",
    "VariationalLinear",
    "WideResNet",
    "YellowFin",
    "dense_stack",
    "dragan_penalty",
    "dropmax_loss",
    "focal_loss",
    "pruned",
    "remove_dead_units",
    "reverse_gradient",
    "seeded",
]
