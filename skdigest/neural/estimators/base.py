"""What the neural classifier and regressor share: parameters, fitting and layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdigest._base.estimator import atomic_fit, atomic_update
from skdigest._base.parameters import (
    AUTO,
    BOOLEAN,
    NONE,
    Constraint,
    InstanceOf,
    IntegerRange,
    ListOf,
    RealRange,
    pop_nested_parameters,
    resolve_auto,
)
from skdigest._estimators.networks import BaseTorchEstimator
from skdigest._estimators.tables import BaseTableOrImageEstimator
from skdigest._inputs import HOLIDAYS, Table, read_weights
from skdigest._onnx.columns import ColumnSource
from skdigest._onnx.export import ONNXExportMixin
from skdigest._onnx.serialization import Output
from skdigest._training.inputs import (
    NETWORK_ENCODER_OPTIONS,
    NetworkInputs,
    measure_inputs,
)
from skdigest._training.weights import load_weights
from skdigest.neural._architectures import (
    DEFAULT_MEMBER_SIZES,
    Architecture,
    EnsembleArchitecture,
    SingleNetworkArchitecture,
    UserModuleArchitecture,
)
from skdigest.neural._ensemble import fit_input_ramps
from skdigest.neural._export.onnx import build_onnx_outputs
from skdigest.neural._migrations import migrate_neural_estimator
from skdigest.neural._model import NetworkPipeline, NeuralModel
from skdigest.neural._targets import TargetCodec
from skdigest.neural._torch_objects import (
    CONFIGURABLE_PARAMETERS,
    bind_argument,
    get_bound_arguments,
)
from skdigest.neural._trainer import EncodedSamples, NeuralTrainer
from skdigest.neural.techniques.base import Technique, check_techniques, list_techniques
from skdigest.nn import LayerTap

TECHNIQUE = InstanceOf(Technique, "a technique of skdigest.neural")


class RawSamples(NamedTuple):
    """Training or validation data, before validation and encoding."""

    X: Any
    y: Any
    sample_weight: Any


class BaseNeuralNetwork(ONNXExportMixin, BaseTorchEstimator, BaseTableOrImageEstimator):
    """Base of the neural classifier and regressor, which supply the target codec."""

    inputs_: dict[str, Any]
    layer_names_: list[str]

    _encoder_options = NETWORK_ENCODER_OPTIONS
    _constraints = {
        "module": Constraint("a torch module or a function that builds one", callable)
        | NONE,
        "techniques": TECHNIQUE | ListOf(TECHNIQUE) | NONE,
        "criterion": Constraint("a torch loss or its class", callable) | NONE,
        "optimizer": Constraint("the class of a torch optimizer", callable) | NONE,
        "n_members": IntegerRange(1),
        "dropout": RealRange(0, 1, brackets="[)") | AUTO,
        "weight_decay": RealRange(0, brackets="[)"),
        "learning_rate": RealRange(0) | AUTO,
        "early_stopping": BOOLEAN,
        "warm_start": BOOLEAN,
        "holidays": HOLIDAYS,
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        *,
        techniques: Any = None,
        module: Any = None,
        criterion: Any = None,
        optimizer: Any = None,
        n_members: int = 4,
        image_shape: Any = None,
        dropout: float | str = "auto",
        weight_decay: float = 0.1,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        max_iter: int = 200,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        warm_start: bool = False,
        categorical_features: Any = None,
        text_features: Any = "auto",
        holidays: Any = None,
        shuffle: bool = True,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.techniques = techniques
        self.module = module
        self.criterion = criterion
        self.optimizer = optimizer
        self.n_members = n_members
        self.warm_start = warm_start
        self.image_shape = image_shape
        self.dropout = dropout
        self.weight_decay = weight_decay
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.holidays = holidays
        self.shuffle = shuffle
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the network; with ``warm_start``, continue from its fitted weights.

        Parameters
        ----------
        X : table, or images of shape (n, height, width) or with channels
            The training samples.
        y : array-like of shape (n_samples,), or (n_samples, n_targets) in regression
            The class labels or the numeric targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.
        groups : array-like of shape (n_samples,), default=None
            The entity of each row; early stopping then holds out entire entities.
        X_val, y_val, sample_weight_val : like X, y and sample_weight, default=None
            Validation data. If it is given, no row of X is held out.

        Returns
        -------
        self
            The fitted estimator.
        """
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        data = RawSamples(X, y, sample_weight)
        validation_data = None
        if X_val is not None:
            validation_data = RawSamples(X_val, y_val, sample_weight_val)
        if self.warm_start and hasattr(self, "weights_"):
            return self._update_model(data, groups, validation_data)
        return self._fit_new_model(data, groups, validation_data)

    def _partial_fit(self, data: RawSamples, classes: Any = None) -> Self:
        if hasattr(self, "weights_"):
            return self._update_model(data, is_partial_fit=True)
        return self._fit_new_model(data, classes=classes, is_partial_fit=True)

    @atomic_fit
    def _fit_new_model(
        self,
        data: RawSamples,
        groups: Any = None,
        validation_data: RawSamples | None = None,
        *,
        classes: Any = None,
        is_partial_fit: bool = False,
    ) -> Self:
        """Fit the encodings of X and y, select an architecture, and train it."""
        X, n_samples = self._validate_fit_input(data.X)
        weights = read_weights(data.sample_weight, n_samples)
        table = X if isinstance(X, Table) else None
        target_codec = self._fit_target_codec(data.y, weights, table, classes)
        targets, weights = target_codec.encode_targets(data.y, weights, table)
        is_image_input = self._is_image_input
        techniques = self._validate_techniques(target_codec, is_image_input)

        has_weight = weights > 0
        rows = self._fit_inputs(X, has_weight, targets)
        if is_partial_fit and not np.ptp(rows, axis=0).any():
            raise ValueError(
                "The first batch of partial_fit sets the scales of the columns, so X "
                "needs distinct rows; got 1 sample, or duplicates of one."
            )
        needs_plain_layers = any(item.needs_plain_layers for item in techniques)
        if self.module is not None or is_image_input or needs_plain_layers:
            architecture = self._make_single_architecture(target_codec)
        else:
            architecture = self._fit_ensemble_architecture(
                target_codec, rows, has_weight
            )

        model = NeuralModel(architecture, target_codec, techniques)
        samples = EncodedSamples(rows, targets, weights)
        return self._train_model(
            model, samples, groups, validation_data, is_partial_fit
        )

    @atomic_update
    def _update_model(
        self,
        data: RawSamples,
        groups: Any = None,
        validation_data: RawSamples | None = None,
        *,
        is_partial_fit: bool = False,
    ) -> Self:
        """Continue to train the fitted model, with its encodings and architecture."""
        model = self._model
        samples = self._encode_samples(data, model.target_codec)
        return self._train_model(
            model, samples, groups, validation_data, is_partial_fit
        )

    def _train_model(
        self,
        model: NeuralModel,
        samples: EncodedSamples,
        groups: Any,
        validation_data: RawSamples | None,
        is_partial_fit: bool,
    ) -> Self:
        """Train ``model``, and store the result as the fitted state."""
        validation_samples = None
        if validation_data is not None:
            validation_samples = self._encode_samples(
                validation_data, model.target_codec
            )
        trainer = NeuralTrainer(
            criterion=self.criterion,
            optimizer=self.optimizer,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            batch_size=self.batch_size,
            max_iter=self.max_iter,
            early_stopping=self.early_stopping,
            validation_fraction=self.validation_fraction,
            n_iter_no_change=self.n_iter_no_change,
            tol=self.tol,
            shuffle=self.shuffle,
            device=self.device,
            random_state=self.random_state,
            monitoring_options=self._monitoring_options,
            is_partial_fit=is_partial_fit,
        )
        result = trainer.train_model(model, samples, groups, validation_samples)
        calibration = self._calibrate_model(result.model, result.monitored_samples)
        trend = self._fit_trend(result.model, samples, is_partial_fit)
        self._store_state(
            result.technique_attributes | result.model.to_state() | calibration | trend
        )
        return self

    def _validate_techniques(
        self, target_codec: TargetCodec, is_image_input: bool
    ) -> list[Technique]:
        """Return copies of the techniques; raise if one does not apply to this fit."""
        techniques: list[Technique] = clone(list_techniques(self.techniques))
        capabilities = {
            "classes": target_codec.is_classification,
            "images": is_image_input,
            "a built-in network": self.module is None,
        }
        parameters_by_role = {}
        if self.criterion is not None:
            parameters_by_role["loss"] = "criterion"
        if self.optimizer is not None:
            parameters_by_role["optimiser"] = "optimizer"
        check_techniques(techniques, capabilities, parameters_by_role)
        return techniques

    def _fit_inputs(
        self, X: Any, sample_mask: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        """Fit the input transform on the masked rows; return table codes or images.

        It is stored before training, so that callbacks can transform other rows.
        """
        first_target = targets.reshape(len(targets), -1)[sample_mask, 0]
        rows = self._fit_encoder(
            X,
            sample_mask,
            target=first_target,
            holidays=self.holidays,
            identifiers=self._find_non_features(X),
        )
        fields = measure_inputs(
            self._table_encoding, rows, sample_mask, embed=self.module is None
        )
        self._store_state({"inputs_": fields, "input_shape_": fields["shape"]})
        return rows

    def _make_single_architecture(self, target_codec: TargetCodec) -> Architecture:
        inputs = self._inputs
        fields: dict[str, Any] = {
            "inputs": inputs,
            "n_outputs": target_codec.n_outputs,
            "hidden_layer_sizes": inputs.resolve_layer_sizes(self.hidden_layer_sizes),
        }
        if self.module is None:
            return SingleNetworkArchitecture(dropout=self.dropout, **fields)
        return UserModuleArchitecture(module=self.module, **fields)

    def _fit_ensemble_architecture(
        self, target_codec: TargetCodec, rows: np.ndarray, sample_mask: np.ndarray
    ) -> Architecture:
        inputs = self._inputs
        sizes = resolve_auto(self.hidden_layer_sizes, DEFAULT_MEMBER_SIZES)
        return EnsembleArchitecture(
            inputs=inputs,
            n_outputs=target_codec.n_outputs,
            hidden_layer_sizes=inputs.resolve_layer_sizes(sizes),
            n_members=self.n_members,
            dropout=self.dropout,
            is_classification=target_codec.is_classification,
            ramps=fit_input_ramps(inputs, rows, sample_mask),
        )

    def _encode_samples(
        self, data: RawSamples, target_codec: TargetCodec
    ) -> EncodedSamples:
        rows, table = self._read_rows(data.X)
        weights = read_weights(data.sample_weight, len(rows))
        targets, weights = target_codec.encode_targets(data.y, weights, table)
        return EncodedSamples(rows, targets, weights)

    def _read_rows(self, X: Any) -> tuple[np.ndarray, Table | None]:
        """Return the codes of a table and the table itself, or images and None."""
        if self._is_image_input or not hasattr(self, "encoder_"):
            return self._validate_and_encode(X), None
        table = self._validate_table(X)
        return self._schema.encode_table(table), table

    def _find_non_features(self, X: Any) -> list[int]:
        """Return the indices of the training columns that the network does not get."""
        return []

    def _fit_target_codec(
        self, y: Any, weights: np.ndarray, table: Table | None, classes: Any
    ) -> TargetCodec:
        raise NotImplementedError

    def _load_target_codec(self) -> TargetCodec:
        """Return the target codec that the fitted attributes describe."""
        raise NotImplementedError

    def _calibrate_model(
        self, model: NeuralModel, samples: EncodedSamples
    ) -> dict[str, Any]:
        """Return further fitted attributes, from the trained model's errors."""
        return {}

    def _fit_trend(
        self, model: NeuralModel, samples: EncodedSamples, is_partial_fit: bool
    ) -> dict[str, Any]:
        """Return the fitted attributes that continue a date past the training rows."""
        return {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if ``deep``, the nested ones too.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include nested parameters, under names with ``__``.

        Returns
        -------
        dict
            Each parameter's value, by its name.
        """
        params = super().get_params(deep)
        if not deep:
            return params
        # A single technique's parameters are also listed under its name.
        params = {
            key: value
            for key, value in params.items()
            if not key.startswith("techniques__")
        }
        for technique in list_techniques(self.techniques):
            for name, value in technique.get_params().items():
                params[f"techniques__{technique.name}__{name}"] = value
        for parameter in CONFIGURABLE_PARAMETERS:
            for name, value in get_bound_arguments(getattr(self, parameter)).items():
                params[f"{parameter}__{name}"] = value
        return params

    def set_params(self, **params: Any) -> Any:
        """Set parameters, also as ``techniques__focal__gamma`` or ``module__width``.

        Parameters
        ----------
        **params : dict
            The new values, by name.

        Returns
        -------
        self
            The estimator.
        """
        technique_params = pop_nested_parameters(params, "techniques")
        arguments_by_parameter = {
            parameter: pop_nested_parameters(params, parameter)
            for parameter in CONFIGURABLE_PARAMETERS
        }
        super().set_params(**params)
        for parameter, arguments in arguments_by_parameter.items():
            for name, value in arguments.items():
                factory = bind_argument(
                    getattr(self, parameter), parameter, name, value
                )
                setattr(self, parameter, factory)
        techniques_by_name = {
            technique.name: technique for technique in list_techniques(self.techniques)
        }
        for key, value in technique_params.items():
            name, _, parameter = key.partition("__")
            if name not in techniques_by_name:
                raise ValueError(
                    f"Invalid parameter 'techniques__{key}': the techniques are "
                    f"{list(techniques_by_name)}."
                )
            techniques_by_name[name].set_params(**{parameter: value})
        return self

    @property
    def module_(self) -> torch.nn.Module:
        """A float32 copy of the fitted torch module; predictions do not use it."""
        check_is_fitted(self)

        def load_module() -> torch.nn.Module:
            module = self._model.build_module(torch.Generator())
            load_weights(module, self.weights_)
            return module.to(self._device, torch.float32).eval()

        return self._get_cached(load_module, "module")

    def layer_features(
        self, X: Any, layers: Sequence[str] | None = None, *, pool: bool = True
    ) -> dict[str, np.ndarray]:
        """Return the output of each layer for the rows of X.

        Parameters
        ----------
        X : table or images
            The samples, in the form that ``fit`` takes.
        layers : list of str, default=None
            Names of submodules; by default ``layer_names_``.
        pool : bool, default=True
            Average feature maps over their positions, and sequences over their
            steps, so that every result has shape (n_samples, n_features).

        Returns
        -------
        dict of ndarray
            Each layer's output by its name, with a row for each sample.
        """
        rows = self._validate_and_encode(X)
        names = (
            [layers] if isinstance(layers, str) else list(layers or self.layer_names_)
        )
        tap = LayerTap(self._restore_network(), names, "mean" if pool else None)
        chunks: dict[str, list[np.ndarray]] = {name: [] for name in tap.layers}

        def record_features(inputs: Tensor) -> Tensor:
            output, features = tap(inputs)
            for name, layer_output in zip(tap.layers, features, strict=True):
                chunks[name].append(layer_output.cpu().numpy())
            return torch.as_tensor(output)

        self._model.inputs.evaluate_network(tap, rows, record_features)
        return {name: np.concatenate(arrays) for name, arrays in chunks.items()}

    def to_onnx(self) -> Any:
        """Return a model of tables as an ONNX graph. It needs the ``onnx`` extra.

        Each column that the model uses is a one-dimensional input of its name: doubles
        with NaN if missing, or for categories that are text, strings with "". Dates and
        times are seconds. The outputs are ``predictions`` and, for a classifier,
        ``probabilities``.

        Returns
        -------
        onnx.ModelProto
            The graph. Its metadata has any ``"classes"``, as JSON.
        """
        return self._build_onnx_model()

    def _build_onnx_outputs(self, source: ColumnSource) -> dict[str, Output]:
        return build_onnx_outputs(self._model, getattr(self, "trend_", None), source)

    def _get_network_pipeline(self) -> NetworkPipeline:
        """Return what ``Backbone`` needs; a callback may call this during ``fit``."""
        check_is_fitted(self)
        inputs = self._inputs
        return NetworkPipeline(
            read_rows=self._validate_and_encode,
            prepare_rows=inputs.prepare_rows,
            load_module=self._restore_network,
            encoding=inputs.encoding,
            accepts_tokens=False,
        )

    @property
    def _inputs(self) -> NetworkInputs:
        return NetworkInputs(self._table_encoding, **self.inputs_)

    @property
    def _model(self) -> NeuralModel:
        def load_model() -> NeuralModel:
            target_codec = self._load_target_codec()
            return NeuralModel.from_state(vars(self), self._inputs, target_codec)

        return self._get_cached(load_model, "model")

    @property
    def _network(self) -> Any:
        """The shared module that predicts; unlike ``_restore_network``, simplified."""
        return self._get_cached(
            lambda: self._model.load_inference_network(self._device), "network"
        )

    @property
    def _dtype(self) -> torch.dtype:
        return self._model.architecture.dtype

    def _build_network(self, generator: torch.Generator) -> torch.nn.Module:
        return self._model.build_network(generator)

    def _migrate(self, version: int) -> None:
        migrate_neural_estimator(self.__dict__, version)
