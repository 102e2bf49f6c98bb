"""The bases of the estimators that read mixed tables, and optionally images."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import Estimator
from skdigest._estimators.images import ImageInputMixin
from skdigest._inputs import (
    OneHotEncoding,
    Schema,
    Table,
    is_image_stack,
    set_table_tags,
)
from skdigest.preprocessing.table_encoder import (
    TableEncoder,
    fit_encoder,
    get_encoding,
    get_schema,
)


class BaseTableEstimator(Estimator):
    """Owns an ``encoder_``, which converts a table to codes: one float per cell."""

    categorical_features: Any
    encoder_: TableEncoder
    _encoder_options: dict[str, Any] = {}

    def column_table(self) -> dict[str, np.ndarray]:
        """Return how each column of X is read.

        Returns
        -------
        dict of ndarray of shape (n_features_in_,)
            Columns for a data frame: the ``"column"``'s name, its ``"kind"``, what it
            is ``"read_as"`` in words, whether it is ``"used"``, and whether it
            ``"has_missing"`` values.
        """
        check_is_fitted(self)
        if not isinstance(getattr(self, "encoder_", None), TableEncoder):
            raise ValueError("This model was not fitted on a table, so has no columns.")
        return self.encoder_.column_table()

    def _validate_fit_input(self, X: Any) -> tuple[Any, int]:
        """Store the training columns; return X as a ``Table``, and its row count."""
        table = self._record_columns(Table(X))
        return table, table.n_rows

    def _fit_encoder(
        self,
        data: Any,
        training_mask: np.ndarray | None = None,
        categorical: Any = None,
        **encoder_options: Any,
    ) -> np.ndarray:
        """Fit ``encoder_`` on the masked rows of a table; return all rows' codes."""
        encoder, codes = fit_encoder(
            data,
            training_mask,
            categorical_features=categorical or self.categorical_features,
            text_features=getattr(self, "text_features", None),
            **self._encoder_options,
            **encoder_options,
        )
        self._store_state({"encoder_": encoder})
        return codes

    def _validate_and_encode(self, X: Any) -> np.ndarray:
        """Check that X has the training columns, and return its codes."""
        if not hasattr(self, "encoder_"):  # check_is_fitted is as slow as a prediction
            check_is_fitted(self, "encoder_")
        return self._schema.encode_table(self._validate_table(X))

    def _validate_table(self, X: Any) -> Table:
        """Return new rows as a ``Table``, which must have the training columns."""
        return self._check_columns(
            Table.from_new_rows(X, getattr(self, "column_labels_", None))
        )

    @property
    def _schema(self) -> Schema:
        return get_schema(self.encoder_)

    @property
    def _encoding(self) -> OneHotEncoding:
        return get_encoding(self.encoder_)

    def __sklearn_tags__(self) -> Tags:
        return set_table_tags(super().__sklearn_tags__())


class TextContributionsMixin:
    """Gives a text column the contributions of its components."""

    def _compute_contributions(self, rows: np.ndarray) -> np.ndarray:
        contributions: np.ndarray = super()._compute_contributions(rows)  # type: ignore[misc]
        encoder: Any = getattr(self, "encoder_", None)
        if not getattr(encoder, "text_projections_", None):
            return contributions
        return get_schema(encoder).merge_text_components(contributions)


class BaseTableOrImageEstimator(ImageInputMixin, BaseTableEstimator):
    """Reads X as images if it is a stack or ``image_shape`` is set, else as a table.

    Images pass through the methods of ``BaseTableEstimator`` in place of codes.
    """

    def _validate_fit_input(self, X: Any) -> tuple[Any, int]:
        if self.image_shape is None and not is_image_stack(X):
            return super()._validate_fit_input(X)
        images = self._validate_fit_images(X)
        return images, len(images)

    def _fit_encoder(
        self,
        data: Any,
        training_mask: np.ndarray | None = None,
        categorical: Any = None,
        **encoder_options: Any,
    ) -> np.ndarray:
        if isinstance(data, Table):
            return super()._fit_encoder(
                data, training_mask, categorical, **encoder_options
            )
        return np.asarray(data)

    def _validate_and_encode(self, X: Any) -> np.ndarray:
        if self._is_image_input:
            return self._validate_images(X)
        return super()._validate_and_encode(X)

    @property
    def _is_image_input(self) -> bool:
        return len(getattr(self, "input_shape_", ())) > 1

    @property
    def _table_encoding(self) -> OneHotEncoding | None:
        """The encoding of a table; None for images."""
        return None if self._is_image_input else self._encoding
