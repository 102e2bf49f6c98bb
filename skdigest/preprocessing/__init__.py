"""Turn tables and documents, as users have them, into arrays."""

from skdigest.preprocessing.rolling_features import RollingFeatures
from skdigest.preprocessing.table_encoder import TableEncoder
from skdigest.preprocessing.vocabulary import Vocabulary

__all__ = ["RollingFeatures", "TableEncoder", "Vocabulary"]
