"""FlowGMM on tables: preprocessing, training defaults, density and sampling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.special import logsumexp, softmax

from skdigest._base.arrays import apply_in_chunks
from skdigest._inputs import (
    TEXT_COMPONENTS,
    DiscreteEncoding,
    OneHotEncoding,
    OutputSchema,
    Table,
    constrain_to_training_values,
    decode_table,
    fit_output_schema,
)
from skdigest._stats.subsampling import subsample_rows
from skdigest._training.devices import StepCost
from skdigest._training.weights import evaluate_module
from skdigest.semi_supervised._dataset import SemiSupervisedDataset
from skdigest.semi_supervised._migrations import average_over_imputations
from skdigest.semi_supervised._missing import MissingValueModel
from skdigest.semi_supervised._mixture import (
    KERNEL_LAUNCHES_PER_STEP,
    MAX_FEATURES,
    TableFlowMixture,
    compute_log_joint,
    draw_latent_rows,
)
from skdigest.semi_supervised._objective import FlowTrainingConfig
from skdigest.semi_supervised._scaling import NumberScaling
from skdigest.semi_supervised._table_codec import FlowTableCodec

# Time bounds. Above this many covariance entries in all, the classes share one matrix.
MAX_COVARIANCE_ENTRIES = 2**16
MAX_IMPUTER_ROWS = 50_000
# Selected on the "Few labels" benchmark.
BATCH_SIZE = 224
LABELED_BATCH_SIZE = 32
# A text gets more components than the encoder's default if there are many classes.
TEXT_COMPONENTS_PER_CLASS = 3
MAX_TEXT_COMPONENTS = 256
# Time bounds on the gradients that show how missing numbers affect the logits.
MAX_GRADIENT_ROWS = 256
N_MARGIN_DIRECTIONS = 4
# The variance of the logistic distribution, which a margin's variance adds to.
LOGISTIC_VARIANCE = np.pi**2 / 3


@dataclass(frozen=True)
class TableFlowModel:
    """The model of a table, whose methods take the encoder's ordinal codes.

    A prediction imputes conditional means, and shrinks the logits by the conditional
    variance of ``numbers @ margin_directions``. It uses the row's missingness
    indicators only if at most ``max_missing`` values are missing, as in training.
    """

    dtype: ClassVar[torch.dtype] = torch.float64

    codec: FlowTableCodec
    imputer: MissingValueModel
    output_schema: OutputSchema
    max_missing: int
    margin_directions: np.ndarray | None = None
    n_draws: int = 0  # the imputations that a model of format 2 averages instead

    @classmethod
    def from_table(
        cls,
        table: Table,
        encoding: OneHotEncoding,
        codes: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the codec and the imputer on the ``codes`` of the training rows."""
        encoding.check_width(MAX_FEATURES)
        output_schema = fit_output_schema(table, encoding.schema, codes)
        codec = FlowTableCodec.from_codes(encoding, codes)
        numbers = codec.to_numbers(subsample_rows(codes, MAX_IMPUTER_ROWS))
        return cls(
            codec=codec,
            imputer=MissingValueModel.from_numbers(numbers, codec.scale_factors, rng),
            output_schema=output_schema,
            max_missing=int(np.quantile(np.isnan(codes).sum(axis=1), 0.99)),
        )

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, as plain data."""
        return {
            "discrete_encoding_": vars(self.codec.discrete_encoding),
            "scaling_": self.codec.scaling._asdict(),
            "columns_": {
                "continuous_columns": self.codec.continuous_columns,
                "scale_factors": self.codec.scale_factors,
                "default_codes": self.codec.default_codes,
                "clips_by_quantiles": self.codec.clips_by_quantiles,
            },
            "imputer_weights_": self.imputer.weights,
            "output_schema_": self.output_schema,
            "n_draws_": self.n_draws,
            "max_missing_": self.max_missing,
            "margin_directions_": self.margin_directions,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], encoding: OneHotEncoding) -> Self:
        """Invert ``to_state``."""
        discrete_encoding = DiscreteEncoding(**state["discrete_encoding_"])
        scaling = NumberScaling(**state["scaling_"])
        codec = FlowTableCodec(
            encoding, discrete_encoding, scaling, **state["columns_"]
        )
        return cls(
            codec=codec,
            imputer=MissingValueModel(state["imputer_weights_"], codec.scale_factors),
            output_schema=state["output_schema_"],
            n_draws=state["n_draws_"],
            max_missing=state["max_missing_"],
            margin_directions=state["margin_directions_"],
        )

    @property
    def text_features(self) -> np.ndarray:
        """The indices of the text components among the distance features."""
        schema = self.codec.encoding.schema
        return np.flatnonzero(schema.numeric_columns >= schema.n_columns)

    @staticmethod
    def count_text_components(n_classes: int) -> int:
        """Return the largest number of components of a text column."""
        n_components = TEXT_COMPONENTS_PER_CLASS * n_classes
        return min(max(n_components, TEXT_COMPONENTS), MAX_TEXT_COMPONENTS)

    @staticmethod
    def estimate_step_cost(
        n_columns: int, n_couplings: int, hidden_size: int
    ) -> StepCost:
        """Estimate the cost of a training step."""
        coupling_cost = hidden_size * (hidden_size + 2 * n_columns)
        row_cost = n_columns**2 + n_couplings * coupling_cost
        return StepCost(BATCH_SIZE * row_cost, KERNEL_LAUNCHES_PER_STEP)

    def get_architecture(
        self, dataset: SemiSupervisedDataset, n_classes: int, learn_covariances: bool
    ) -> dict[str, Any]:
        """Return the arguments of the mixture that depend on the data."""
        n_entries = n_classes * self.codec.n_numbers**2
        max_entries = MAX_COVARIANCE_ENTRIES
        if dataset.labeled_fraction <= 0.5:
            # Covariances from few pseudo-labelled rows would dominate the class means.
            max_entries = min(max_entries, dataset.n_distinct_rows)
        return {
            "n_numbers": self.codec.n_numbers,
            "n_levels": self.codec.discrete_encoding.sizes,
            "full_covariance": learn_covariances and n_entries <= max_entries,
        }

    def build_mixture(
        self, architecture: dict[str, Any], generator: torch.Generator
    ) -> TableFlowMixture:
        """Return an untrained mixture."""
        return TableFlowMixture(**architecture, generator=generator)

    def get_default_config(
        self, n_rows: int, labeled_fraction: float
    ) -> FlowTrainingConfig:
        """Return the default hyperparameters for ``n_rows`` distinct rows.

        Pseudo-labels are smoother than true labels, so they need fewer steps and less
        noise, and their cross-entropy can have a larger weight.
        """
        n_columns = self.codec.n_numbers + len(self.codec.discrete_encoding.sizes)
        noise = np.clip(2.5 * np.sqrt(n_columns / n_rows), 0.02, 0.5)
        n_steps = np.clip((2.5 + 9.5 * labeled_fraction) * n_rows**0.5, 100, 2000)
        return FlowTrainingConfig(
            batch_size=BATCH_SIZE,
            labeled_batch_size=LABELED_BATCH_SIZE,
            n_numbers=self.codec.n_numbers,
            noise=float(noise * (0.4 + 0.6 * labeled_fraction)),
            n_steps=int(min(n_steps, max(n_rows // 4, 50))),
            unlabeled_weight=25 - 18 * labeled_fraction,
            posterior_weight=3 - 2.4 * labeled_fraction,
        )

    def to_network_input(self, codes: np.ndarray) -> np.ndarray:
        """Return the numbers, imputed with conditional means, then the indices."""
        return self.imputer.condition_rows(self.codec.encode(codes))[0]

    def draw_imputed_input(
        self, codes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return the network input with random imputations; None if it is complete."""
        inputs = self.codec.encode(codes)
        if not np.isnan(inputs).any():
            return None
        return self.imputer.draw_missing_numbers(inputs, rng)

    def to_distance_features(
        self, codes: np.ndarray, compress_tails: bool = True
    ) -> np.ndarray:
        """Return standardised numbers and indicators, in which to measure distances."""
        numbers = self.to_network_input(codes)[:, : self.codec.n_numbers]
        return self.codec.to_distance_features(codes, numbers, compress_tails)

    def to_indicators(self, codes: np.ndarray) -> np.ndarray:
        """Return the columns of ``transform`` that follow the latent ones."""
        return self.codec.to_indicators(codes)

    def get_output_names(self, column_names: np.ndarray) -> list[str]:
        """Return the names of the latent columns and of the indicators."""
        code_names = self.codec.encoding.schema.get_code_names(column_names)
        continuous_names = code_names[self.codec.continuous_columns]
        latent_names = [f"latent {name}" for name in continuous_names]
        return latent_names + self.codec.get_indicator_names(column_names)

    def fit_margin_directions(
        self, mixture: TableFlowMixture, codes: np.ndarray, temperature: float
    ) -> Self:
        """Return the model with the principal axes of the logit margins' gradients."""
        if not self.codec.n_numbers:
            return self
        gradients = evaluate_module(
            mixture,
            subsample_rows(codes, MAX_GRADIENT_ROWS),
            self.to_network_input,
            mixture.compute_margin_gradients,
            mixture.max_rows_per_pass,
        )
        scales = self.codec.scale_factors
        standardized = gradients * scales / temperature / np.sqrt(len(gradients))
        _, lengths, axes = np.linalg.svd(standardized, full_matrices=False)
        # The leading axes stand in for all, so they keep the total squared length.
        leading = lengths[:N_MARGIN_DIRECTIONS]
        leading = leading * np.linalg.norm(lengths) / (np.linalg.norm(leading) + 1e-12)
        directions = axes[:N_MARGIN_DIRECTIONS].T * leading / scales[:, None]
        return replace(self, margin_directions=directions)

    def predict_probabilities(
        self, compute_logits: Callable[[np.ndarray], np.ndarray], codes: np.ndarray
    ) -> np.ndarray:
        """Return class probabilities, with the missing numbers integrated out.

        Gaussian noise in the logits acts nearly as a higher temperature.
        """
        codec = self.codec
        source_columns = [
            codec.encoding.schema.locate_feature(feature)[0]
            for feature in codec.discrete_encoding.observed_values
        ]

        def predict_complete_rows(inputs: np.ndarray) -> np.ndarray:
            return np.asarray(softmax(compute_logits(inputs), axis=1))

        def evaluate_chunk(chunk: np.ndarray) -> np.ndarray:
            inputs = codec.encode(chunk)
            # Mask (index 0) the missing cells of rows with more than max_missing.
            is_masked = np.isnan(chunk)
            is_masked &= is_masked.sum(axis=1, keepdims=True) > self.max_missing
            inputs[:, codec.n_numbers :] *= ~is_masked[:, source_columns]
            if self.n_draws:
                return average_over_imputations(
                    predict_complete_rows, self.imputer, inputs, self.n_draws
                )
            inputs, variances = self.imputer.condition_rows(
                inputs, self.margin_directions
            )
            temperatures = np.sqrt(1 + variances[:, None] / LOGISTIC_VARIANCE)
            return np.asarray(softmax(compute_logits(inputs) / temperatures, axis=1))

        return apply_in_chunks(evaluate_chunk, codes)

    def compute_log_density(
        self, mixture: TableFlowMixture, codes: np.ndarray, n_training_rows: int
    ) -> np.ndarray:
        """Return the log-density of each row's observed cells, in the units of X."""
        codec = self.codec

        def score_inputs(inputs: np.ndarray) -> np.ndarray:
            return np.asarray(logsumexp(compute_log_joint(mixture, inputs), axis=1))

        def score_chunk(chunk: np.ndarray) -> np.ndarray:
            # A value that is unseen in training is rarer than any observed one.
            n_unseen = (codec.to_indices(chunk) == 0).sum(axis=1)
            correction = (
                codec.compute_log_jacobian(chunk)
                + codec.compute_log_density_correction(chunk)
                - n_unseen * np.log(n_training_rows + 1)
            )
            marginal = self.imputer.integrate_density(score_inputs, codec.encode(chunk))
            return np.asarray(marginal + correction)

        return apply_in_chunks(score_chunk, codes)

    def decode(
        self, mixture: TableFlowMixture, latent: np.ndarray, indicators: np.ndarray
    ) -> Any:
        """Return the table for latent numbers and indicators."""
        encoding = self.codec.encoding
        indices = self.codec.discrete_encoding.decode_indicators(indicators)
        codes = self._decode_latent_rows(mixture, latent, indices)
        for column, n_common in encoding.n_common.items():
            # The index of the rare levels identifies a level only if there is just one.
            n_stored = len(encoding.schema.categories[column] or [])
            if (
                n_stored != n_common + 1
                or "other_rows" in encoding.schema.formats[column]
            ):
                codes[codes[:, column] == n_common, column] = np.nan
        return decode_table(codes, self.output_schema, encoding.schema)

    def sample(
        self, mixture: TableFlowMixture, classes: np.ndarray, rng: np.random.Generator
    ) -> Any:
        """Draw a table with a row for each class index in ``classes``."""
        nade = mixture.categories
        if nade is None:
            indices = np.zeros((len(classes), 0), int)
        else:
            uniforms = rng.random((len(classes), len(nade.offsets)))
            indices = evaluate_module(
                nade,
                np.column_stack([classes, uniforms]),
                np.asarray,
                lambda inputs: nade.sample(inputs[:, 0].long(), inputs[:, 1:]),
            )
        latent = draw_latent_rows(mixture, classes, rng)
        codes = self._decode_latent_rows(mixture, latent, indices)
        encoding = self.codec.encoding
        codes = constrain_to_training_values(codes, self.output_schema, encoding, rng)
        return decode_table(codes, self.output_schema, encoding.schema)

    def _decode_latent_rows(
        self, mixture: TableFlowMixture, latent: np.ndarray, indices: np.ndarray
    ) -> np.ndarray:
        """Return the ordinal codes for latent numbers and discrete indices."""
        inputs = np.column_stack([latent, indices])
        numbers = evaluate_module(mixture, inputs, np.asarray, mixture.decode)
        return self.codec.decode(numbers, indices)
