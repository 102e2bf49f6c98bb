"""DropMax as a technique."""

from torch import Generator, Tensor, nn

from skdigest._base.parameters import RealRange
from skdigest.neural.techniques.base import Technique, TrainingSetup
from skdigest.nn import DropMaxOutput, dropmax_loss, seeded
from skdigest.nn.layers import find_weighted_layers


class DropMax(Technique):
    """Learn which classes each row can exclude, and train on the others.

    See Lee et al. (2018). Unlike in the paper, weight decay acts on all three heads.

    Parameters
    ----------
    temperature : float, default=0.1
        The temperature of the relaxed class masks; lower is closer to binary.
    """

    name = "dropmax"
    needs = ("classes", "a built-in network")
    role = "loss"
    needs_plain_layers = True
    _constraints = {"temperature": RealRange(0)}

    def __init__(self, temperature: float = 0.1) -> None:
        self.temperature = temperature

    def build(self, network: nn.Module, generator: Generator) -> None:
        *_, output_layer = find_weighted_layers(network).values()
        n_classes, width = output_layer.weight.shape
        # Widened in place, as another technique may have created this layer.
        heads = seeded(nn.Linear, width, 3 * n_classes, generator=generator)
        output_layer.weight = heads.weight
        output_layer.bias = heads.bias
        network.output = nn.Sequential(network.get_submodule("output"), DropMaxOutput())

    def prepare(self, job: TrainingSetup) -> None:
        validation_loss = job.loss

        def compute_loss(outputs: Tensor, labels: Tensor) -> Tensor:
            if not job.network.training:
                return validation_loss(outputs, labels)
            return dropmax_loss(outputs, labels, job.generator, self.temperature)

        job.loss = compute_loss
