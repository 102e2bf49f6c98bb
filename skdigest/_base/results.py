"""The base of what the auditing functions return."""

import numpy as np


class Result:
    """Its arrays are the columns of one table."""

    def to_table(self) -> dict[str, np.ndarray]:
        """Return the columns, for ``pandas.DataFrame`` or ``polars.DataFrame``.

        Returns
        -------
        dict of ndarray
            Each attribute that has a value for every row, by its name.
        """
        return {
            name: value
            for name, value in vars(self).items()
            if np.ndim(value) == 1 and not name.startswith("null_")
        }
