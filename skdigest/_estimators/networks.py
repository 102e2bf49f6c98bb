"""The base of the models that train a torch module."""

import copy
from typing import Any, Self

import numpy as np
import torch

from skdigest._base.estimator import Estimator
from skdigest._base.parameters import check_parameters, pop_nested_parameters
from skdigest._training.callbacks import (
    copy_callbacks,
    index_callbacks,
    replace_callback_parameter,
)
from skdigest._training.devices import (
    StepCost,
    make_generator,
    resolve_device,
    select_training_device,
)
from skdigest._training.weights import restore_module


class BaseTorchEstimator(Estimator):
    """Stores its module as ``weights_``, and rebuilds it on first use.

    By default the module is a ``_network_class``, whose arguments ``architecture_``
    holds by name.
    """

    _network_class: Any
    architecture_: dict[str, Any]
    weights_: dict[str, Any]
    callbacks: Any
    device: str
    verbose: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if ``deep``, those of each callback too.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include nested parameters, under names with ``__``.

        Returns
        -------
        dict
            Each parameter's value, by its name.
        """
        params: dict[str, Any] = super().get_params(deep)
        if not deep:
            return params
        for name, callback in index_callbacks(self.callbacks).items():
            for key, value in getattr(callback, "get_params", dict)().items():
                params[f"callbacks__{name}__{key}"] = value
        return params

    def set_params(self, **params: Any) -> Any:
        """Set parameters, a callback's as in ``callbacks__EarlyStopping__patience``.

        Parameters
        ----------
        **params : dict
            The new values, by name.

        Returns
        -------
        self
            The estimator.
        """
        nested = pop_nested_parameters(params, "callbacks")
        super().set_params(**params)
        for key, value in nested.items():
            self.callbacks = replace_callback_parameter(self.callbacks, key, value)
        return self

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's deep copy fails on a callback that holds a writer or a file.
        template = copy.copy(self)
        template.callbacks = None
        duplicate: Self = super(BaseTorchEstimator, template).__sklearn_clone__()
        duplicate.callbacks = self.callbacks
        if isinstance(self.callbacks, list | tuple):
            duplicate.callbacks = type(self.callbacks)(copy_callbacks(self.callbacks))
        return duplicate

    def _start_training(
        self, rng: np.random.Generator, step_cost: StepCost
    ) -> torch.Generator:
        """Set ``device_``; return the generator for a fit's weights and draws."""
        self.device_ = str(select_training_device(self.device, step_cost))
        return make_generator(rng, self.device_)

    @property
    def _monitoring_options(self) -> dict[str, Any]:
        """The options of ``train_module`` that report progress to the user."""
        title = type(self).__name__
        return {"callbacks": self.callbacks, "verbose": self.verbose, "title": title}

    def _build_network(self, generator: torch.Generator) -> Any:
        return self._network_class(**self.architecture_, generator=generator)

    @property
    def _dtype(self) -> torch.dtype:
        """The precision of predictions; in float64 a row's batch does not matter."""
        return torch.float64

    @property
    def _device(self) -> torch.device:
        """Where the fitted model runs: under "auto", where it was trained."""
        check_parameters(type(self).__name__, {"device": self.device}, {})
        return resolve_device(self.device_ if self.device == "auto" else self.device)

    def _restore_network(self) -> Any:
        """Return a new copy of the fitted module."""
        return restore_module(
            self._build_network, self.weights_, self._device, self._dtype
        )

    @property
    def _network(self) -> Any:
        """The fitted module, which all calls share."""
        return self._get_cached(self._restore_network, "network")

    def _check_state(self) -> None:
        super()._check_state()
        if hasattr(self, "weights_"):
            restore_module(self._build_network, self.weights_, "cpu", torch.float32)
