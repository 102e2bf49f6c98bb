"""Validation of the word-count matrices that the topic models take."""

from typing import Any

from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdigest._base.estimator import Estimator
from skdigest._inputs import Format, Table, is_text, read_matrix


class CountInputMixin(Estimator):
    """Reads X as a CSR array of non-negative word counts."""

    def _validate_fit_counts(self, X: Any) -> sparse.csr_array:
        _check_not_text(X)
        table = Table(X, allow_dicts=False)
        self._record_columns(table, table.infer_number_formats())
        counts = _read_counts(table, self.column_formats_)
        if not counts.nnz:
            raise ValueError("Every count in X is zero.")
        return counts

    def _validate_counts(self, X: Any) -> sparse.csr_array:
        check_is_fitted(self)
        _check_not_text(X)
        table = self._check_columns(Table.from_new_rows(X, self.column_labels_))
        return _read_counts(table, self.column_formats_)


def _check_not_text(X: Any) -> None:
    if is_text(X):
        raise ValueError(
            "X must contain word counts; got text. Put a Vocabulary before this step."
        )


def _read_counts(table: Table, formats: dict[int, Format]) -> sparse.csr_array:
    counts = sparse.csr_array(read_matrix(table, formats))
    if (counts.data < 0).any():
        raise ValueError(
            "Negative values in data: X must contain raw word counts; got "
            f"{counts.data.min():g}."
        )
    return counts


def set_count_tags(tags: Tags) -> Tags:
    """Declare that X may be sparse, and must be non-negative."""
    tags.input_tags.sparse = True
    tags.input_tags.positive_only = True
    return tags
