"""The hooks through which a technique changes a network and its training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sklearn.base import BaseEstimator
from torch import Generator, Tensor, nn

from skdigest._base.parameters import Constraint, check_parameters
from skdigest._training.engine import OptimizerConfig
from skdigest.neural._ensemble import MaskedEnsemble


@dataclass
class TrainingSetup:
    """The components of one fit, which each technique may change before training.

    ``loss`` returns a value per row, and ``plan`` configures the optimizer. In training
    mode only, the functions in ``changes`` transform the inputs, and the result of each
    function in ``penalties`` is added to the loss. ``extras`` are modules that are
    trained with the network but not saved. ``members`` wraps an ensemble's network.
    ``example`` is a batch of two inputs.
    """

    network: nn.Module
    loss: Callable[[Tensor, Tensor], Tensor]
    plan: OptimizerConfig
    generator: Generator
    n_rows: int
    batch_rows: int
    example: Tensor
    members: MaskedEnsemble | None = None
    changes: list[Callable[[Tensor], Tensor]] = field(default_factory=list)
    penalties: list[Callable[[], Any]] = field(default_factory=list)
    extras: nn.ModuleList = field(default_factory=nn.ModuleList)

    def build_training_module(self) -> nn.Module:
        """Return the network, combined with ``members``, ``changes`` and ``extras``."""
        network = self.network if self.members is None else self.members
        if self.changes or self.extras:
            return _TrainingModule(network, self.extras, self.changes)
        return network

    def compute_total_loss(
        self, outputs: Tensor, targets: Tensor, weights: Tensor
    ) -> Tensor:
        """Return the weighted mean loss, plus the penalties in training mode."""
        is_training = self.network.training
        if self.members is not None and is_training:
            losses = self.members.compute_losses(self.loss, targets)
        else:
            losses = self.loss(outputs, targets)
        total_loss = (losses * weights).mean()
        if is_training:
            for compute_penalty in self.penalties:
                total_loss = total_loss + compute_penalty()
        return total_loss


class _TrainingModule(nn.Module):
    """A network with input transforms and extra parameters, for training only."""

    def __init__(
        self,
        network: nn.Module,
        extras: nn.ModuleList,
        transforms: list[Callable[[Tensor], Tensor]],
    ) -> None:
        super().__init__()
        self.network = network
        self.extras = extras
        self.transforms = transforms

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            for transform in self.transforms:
                x = transform(x)
        return self.network(x)


class Technique(BaseEstimator):
    """Base of the techniques: their parameters, and hooks that do nothing.

    A method ``variance(network, inputs)`` enables the regressor's ``return_std``.
    ``name`` is used in nested parameters, as in ``techniques__focal__gamma``. ``needs``
    may contain "classes", "images" and "a built-in network". Two techniques with the
    same ``role`` cannot be combined. With ``needs_plain_layers``, a table gets one
    multilayer perceptron instead of the ensemble.
    """

    name: str
    needs: tuple[str, ...] = ()
    role: str | None = None
    needs_plain_layers = False
    _constraints: dict[str, Constraint] = {}

    @property
    def least_batch(self) -> int:
        """The minimum batch size for ``batch_size="auto"``."""
        return 1

    def build(self, network: nn.Module, generator: Generator) -> None:
        """Change the network's layers; this runs again when a model is loaded.

        Parameters
        ----------
        network : torch.nn.Module
            The network, which is changed in place.
        generator : torch.Generator
            The source of all random numbers. New tensors are made on its device.
        """

    def prepare(self, job: TrainingSetup) -> None:
        """Change how the network is trained.

        Parameters
        ----------
        job : TrainingSetup
            The fit's ``network``, ``loss`` and optimizer ``plan``, and its lists of
            input transforms (``changes``) and of ``penalties``.
        """

    def finish(
        self, job: TrainingSetup, train: Callable[[OptimizerConfig], None]
    ) -> dict[str, Any]:
        """Run after the main training, and optionally continue to train.

        Parameters
        ----------
        job : TrainingSetup
            The fit's ``network``, ``loss`` and optimizer ``plan``, and its lists of
            input transforms (``changes``) and of ``penalties``.
        train : callable
            Trains ``job.network`` again, with the ``plan`` that it is called with.

        Returns
        -------
        dict
            Fitted attributes for the estimator, by name.
        """
        return {}

    def streamline(self, network: nn.Module) -> None:
        """Make a fitted built-in network faster, without changing its outputs.

        Parameters
        ----------
        network : torch.nn.Module
            The network, which is changed in place.
        """


def list_techniques(techniques: Any) -> list[Technique]:
    """Return the ``techniques`` parameter (a technique, a list or None) as a list."""
    items = techniques if isinstance(techniques, list | tuple) else [techniques]
    return [item for item in items if isinstance(item, Technique)]


def check_techniques(
    techniques: Sequence[Technique],
    capabilities: dict[str, bool],
    parameters_by_role: dict[str, str],
) -> None:
    """Raise for invalid parameters, unmet ``needs`` and conflicting roles.

    ``capabilities`` says which values of ``needs`` the fit meets.
    ``parameters_by_role`` has the roles that a parameter of the estimator fills.
    """
    class_names_by_role: dict[str, str] = {}
    for technique in techniques:
        class_name = type(technique).__name__
        check_parameters(class_name, technique.get_params(), technique._constraints)
        for requirement in technique.needs:
            if not capabilities[requirement]:
                hint = ", or set image_shape" if requirement == "images" else ""
                raise ValueError(
                    f"{class_name} needs {requirement}. Remove it from "
                    f"techniques{hint}."
                )
        if technique.role in parameters_by_role:
            raise ValueError(
                f"{class_name} and {parameters_by_role[technique.role]} do not "
                f"combine: each sets the {technique.role}."
            )
        role = technique.role or getattr(technique, "name", class_name)
        if role in class_names_by_role:
            raise ValueError(
                f"{class_names_by_role[role]} and {class_name} do not combine: each "
                f"sets the {role}. Keep one of them in techniques."
            )
        class_names_by_role[role] = class_name
