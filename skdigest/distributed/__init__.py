"""Fit and predict over the partitions of a Dask frame. It needs the ``dask`` extra."""

from skdigest.distributed.fitting import fit_partitions
from skdigest.distributed.prediction import predict_partitions

__all__ = ["fit_partitions", "predict_partitions"]
