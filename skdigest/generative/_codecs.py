"""Convert a table or images to the generator's output space, and back."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from skdigest._inputs import (
    DiscreteEncoding,
    OutputSchema,
    Table,
    constrain_to_training_values,
    decode_table,
    fit_output_schema,
    restore_image_layout,
    round_to_resolution,
)
from skdigest.generative._category_constraints import (
    CategoryConstraint,
    enforce_category_constraints,
    find_category_constraints,
)
from skdigest.generative._linear_constraints import (
    LinearConstraint,
    enforce_linear_constraints,
    find_linear_constraints,
    find_violations,
)
from skdigest.generative._normal_scores import (
    Quantiles,
    from_normal_scores,
    to_normal_scores,
)
from skdigest.generative._privacy import (
    coarsen_bounds,
    compute_private_quantiles,
    count_frequent_levels,
    find_serial_columns,
    redact_output_schema,
    replace_rare_levels,
)
from skdigest.preprocessing.table_encoder import (
    TableEncoder,
    fit_encoder,
    get_encoding,
    get_schema,
    redact_encoder,
)

# Pixels are scaled to ± this value, below the saturation of the generator's tanh.
PIXEL_LIMIT = 0.6
# Smaller images get dense networks, as tables do.
MIN_CONVOLUTION_SIDE = 12
# A row that violates a constraint after its repair is redrawn up to this many times.
MAX_ATTEMPTS = 100

# Maps indices of the requested rows to new output of the generator.
GenerateRows = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class TableGANCodec:
    """Represents a row as normal scores, followed by one-hot discrete values."""

    # Multiplies the default number of training steps.
    step_factor: ClassVar[int] = 1

    encoder: TableEncoder
    output_schema: OutputSchema
    quantiles: Quantiles
    discrete_encoding: DiscreteEncoding
    category_constraints: list[CategoryConstraint]
    linear_constraints: list[LinearConstraint]
    serial_starts: dict[int, float]  # the first new value of each serial column

    @classmethod
    def from_table(
        cls,
        table: Table,
        categorical_features: Any,
        labels: np.ndarray | None,
        n_classes: int,
        rng: np.random.Generator,
    ) -> tuple[Self, np.ndarray]:
        """Fit a codec that stores no identifying value; also return redacted codes."""
        full_encoder, full_codes = fit_encoder(
            table, min_extra_count=1, categorical_features=categorical_features
        )
        full_schema = get_schema(full_encoder)
        has_single_value = np.sum(~np.isnan(full_codes), axis=0) == 1
        n_levels = count_frequent_levels(full_schema)
        encoder = redact_encoder(
            full_encoder,
            n_levels,
            bounds=coarsen_bounds(full_encoder.bounds_),
            cleared_columns=has_single_value,
        )
        schema = get_schema(encoder)
        true_codes = np.where(has_single_value, np.nan, schema.encode_table(table))
        codes = replace_rare_levels(true_codes, n_levels, rng)

        quantiles = {
            j: compute_private_quantiles(codes[:, j])
            for j in schema.numeric_columns.tolist()
        }
        output_schema = redact_output_schema(
            fit_output_schema(table, schema, codes),
            codes,
            quantiles,
            training_levels=full_schema.categories,
        )
        max_codes = {j: 0 for j in quantiles if schema.has_missing[j]}
        max_codes |= get_encoding(encoder).n_common
        serial_starts = find_serial_columns(codes, schema)

        # A row with a replaced level may violate constraints that the true row meets.
        is_unchanged = ((codes == true_codes) | np.isnan(codes)).all(axis=1)
        if labels is not None:
            labels = labels[is_unchanged]
        codec = cls(
            encoder=encoder,
            output_schema=output_schema,
            quantiles=quantiles,
            discrete_encoding=DiscreteEncoding.from_codes(codes, max_codes),
            category_constraints=find_category_constraints(
                codes[is_unchanged], schema, labels, n_classes
            ),
            linear_constraints=find_linear_constraints(codes, schema, serial_starts),
            serial_starts=serial_starts,
        )
        return codec, codes

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, as plain data."""
        return {
            "encoder_": self.encoder,
            "output_schema_": self.output_schema,
            "quantiles_": self.quantiles,
            "discrete_encoding_": vars(self.discrete_encoding),
            "category_constraints_": self.category_constraints,
            "linear_constraints_": self.linear_constraints,
            "serial_starts_": self.serial_starts,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Invert ``to_state``."""
        return cls(
            encoder=state["encoder_"],
            output_schema=state["output_schema_"],
            quantiles=state["quantiles_"],
            discrete_encoding=DiscreteEncoding(**state["discrete_encoding_"]),
            category_constraints=state["category_constraints_"],
            linear_constraints=state["linear_constraints_"],
            serial_starts=state["serial_starts_"],
        )

    def get_architecture(self) -> dict[str, Any]:
        """Return the arguments of ``RowGenerator`` that depend on X."""
        return {
            "n_numbers": len(self.quantiles),
            "sizes": self.discrete_encoding.sizes,
            "bounded": False,
            "image_shape": None,
        }

    def encode(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the float32 rows whose distribution the generator learns."""
        scores = to_normal_scores(codes, self.quantiles, rng)
        indicators = self.discrete_encoding.to_indicators(codes)
        return np.concatenate([scores, indicators], axis=1, dtype=np.float32)

    def sample(
        self, generate_rows: GenerateRows, labels: np.ndarray, rng: np.random.Generator
    ) -> Any:
        """Return a table that meets the constraints, with a row for each label."""
        n_rows = len(labels)
        codes = np.empty((n_rows, len(self.output_schema["labels"])))
        pending = np.arange(n_rows)
        for _ in range(MAX_ATTEMPTS):
            outputs = generate_rows(pending)
            codes[pending], is_invalid = self._decode(outputs, labels[pending], rng)
            pending = pending[is_invalid]
            if len(pending) == 0:
                break
        else:
            raise RuntimeError(
                f"{len(pending)} of {n_rows} rows violate constraints of the training "
                f"rows after {MAX_ATTEMPTS} attempts. Increase max_iter."
            )
        for j, start in self.serial_starts.items():
            serial_numbers = start + np.arange(n_rows)
            codes[:, j] = np.where(np.isnan(codes[:, j]), np.nan, serial_numbers)
        return decode_table(codes, self.output_schema, get_schema(self.encoder))

    def _decode(
        self, outputs: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return repaired codes, and the mask of rows that still have a violation."""
        output_schema = self.output_schema
        scores, indicators = np.hsplit(outputs, [len(self.quantiles)])
        n_columns = len(output_schema["labels"])
        numbers = from_normal_scores(scores, self.quantiles, n_columns)
        indices = self.discrete_encoding.decode_indicators(indicators)
        codes = self.discrete_encoding.to_codes(numbers, indices)
        codes = constrain_to_training_values(
            codes, output_schema, get_encoding(self.encoder), rng
        )
        if self.linear_constraints:
            enforce_linear_constraints(self.linear_constraints, codes, rng)
            codes = round_to_resolution(codes, output_schema)
        complete_codes = np.where(
            np.isnan(codes), round_to_resolution(numbers, output_schema), codes
        )
        is_infeasible = enforce_category_constraints(
            self.category_constraints, codes, complete_codes, labels, rng
        )
        return codes, is_infeasible | find_violations(self.linear_constraints, codes)


class ImageOutputSchema(TypedDict):
    """The layout and the values of the training images."""

    shape: tuple[int, ...]  # of one row of X
    dtype: str
    range: tuple[float, float]


@dataclass(frozen=True)
class ImageGANCodec:
    """Represents an image as a flat row of linearly scaled pixels."""

    step_factor: ClassVar[int] = 2

    output_schema: ImageOutputSchema
    shape: tuple[int, ...]  # (channels, height, width)
    image_shape: Sequence[int] | None  # the estimator's parameter

    @classmethod
    def from_images(
        cls, images: np.ndarray, X: np.ndarray, image_shape: Sequence[int] | None
    ) -> Self:
        """Fit a codec on ``images``, which were read from the user's array ``X``."""
        output_schema = ImageOutputSchema(
            shape=X.shape[1:], dtype=X.dtype.name, range=(images.min(), images.max())
        )
        return cls(output_schema, images.shape[1:], image_shape)

    def to_state(self) -> dict[str, Any]:
        """Return the fitted attributes, as plain data."""
        return {"output_schema_": self.output_schema, "input_shape_": self.shape}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], image_shape: Sequence[int] | None
    ) -> Self:
        """Invert ``to_state``."""
        return cls(state["output_schema_"], state["input_shape_"], image_shape)

    def get_architecture(self) -> dict[str, Any]:
        """Return the arguments of ``RowGenerator`` that depend on X."""
        is_convolutional = min(self.shape[1:]) >= MIN_CONVOLUTION_SIDE
        return {
            "n_numbers": math.prod(self.shape),
            "sizes": [],
            "bounded": True,
            "image_shape": self.shape if is_convolutional else None,
        }

    def encode(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the rows whose distribution the generator learns."""
        low, high = self.output_schema["range"]
        value_range = high - low or 1
        scaled = PIXEL_LIMIT * (2 * (images - low) / value_range - 1)
        return np.asarray(scaled).reshape(len(images), -1)

    def sample(
        self, generate_rows: GenerateRows, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return an image for each label, in the layout and dtype of training."""
        schema = self.output_schema
        outputs = generate_rows(np.arange(len(labels)))
        pixels = np.interp(outputs, [-PIXEL_LIMIT, PIXEL_LIMIT], schema["range"])
        if np.dtype(schema["dtype"]).kind in "biu":
            pixels = pixels.round()
        images = pixels.reshape(-1, *self.shape)
        images = restore_image_layout(images, schema["shape"], self.image_shape)
        return images.astype(schema["dtype"])


GANCodec = TableGANCodec | ImageGANCodec
