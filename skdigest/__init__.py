"""Research methods for tabular data as scikit-learn estimators."""

from typing import TYPE_CHECKING

from skdigest._base.lazy import make_lazy_exports
from skdigest._base.serialization import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from skdigest.additive import GA2M, GA2MClassifier, GA2MRegressor, GA2MSurvival
    from skdigest.decomposition import (
        MomentLDA,
        PIPDimensionSelector,
        SupervisedLDAClassifier,
        SupervisedLDARegressor,
    )
    from skdigest.embedding import EmbeddingAligner, FrageEmbedding
    from skdigest.generative import DRAGANSampler
    from skdigest.image import (
        ImageRegressor,
        ImageSegmenter,
        ViewportLocator,
        compare_augmentations,
    )
    from skdigest.impute import GRUIImputer
    from skdigest.inspection import (
        EmbeddingDisplay,
        PredictionDepth,
        adversarial_transfer,
        feature_dependencies,
        feature_drift,
        saliency_sanity_check,
    )
    from skdigest.linear_model import NewSampClassifier, NewSampRegressor
    from skdigest.model_selection import (
        LabeledKFold,
        labeled_cross_val_predict,
        labeled_scorer,
        noise_test,
    )
    from skdigest.neural import NeuralClassifier, NeuralRegressor
    from skdigest.outlier import GeometricAnomalyDetector, MahalanobisOODDetector
    from skdigest.preprocessing import RollingFeatures, TableEncoder, Vocabulary
    from skdigest.semi_supervised import FlowGMMClassifier
    from skdigest.sequence import (
        AttentiveReader,
        ConstituencyParser,
        KnowledgeTracer,
        Seq2Seq,
        SequenceClassifier,
        SequenceEncoder,
    )
    from skdigest.transfer import (
        MAMLClassifier,
        MAMLRegressor,
        SelectiveTransferClassifier,
        adapted_scorer,
    )

__all__ = [
    "GA2M",
    "AttentiveReader",
    "ConstituencyParser",
    "DRAGANSampler",
    "EmbeddingAligner",
    "EmbeddingDisplay",
    "FlowGMMClassifier",
    "FrageEmbedding",
    "GA2MClassifier",
    "GA2MRegressor",
    "GA2MSurvival",
    "GRUIImputer",
    "GeometricAnomalyDetector",
    "ImageRegressor",
    "ImageSegmenter",
    "KnowledgeTracer",
    "LabeledKFold",
    "MAMLClassifier",
    "MAMLRegressor",
    "MahalanobisOODDetector",
    "MomentLDA",
    "NeuralClassifier",
    "NeuralRegressor",
    "NewSampClassifier",
    "NewSampRegressor",
    "PIPDimensionSelector",
    "PredictionDepth",
    "RollingFeatures",
    "SelectiveTransferClassifier",
    "Seq2Seq",
    "SequenceClassifier",
    "SequenceEncoder",
    "SupervisedLDAClassifier",
    "SupervisedLDARegressor",
    "TableEncoder",
    "ViewportLocator",
    "Vocabulary",
    "adapted_scorer",
    "adversarial_transfer",
    "compare_augmentations",
    "feature_dependencies",
    "feature_drift",
    "labeled_cross_val_predict",
    "labeled_scorer",
    "noise_test",
    "saliency_sanity_check",
]

_FAMILY = {
    "GA2M": "additive",
    "GA2MClassifier": "additive",
    "GA2MRegressor": "additive",
    "GA2MSurvival": "additive",
    "PIPDimensionSelector": "decomposition",
    "Vocabulary": "preprocessing",
    "MomentLDA": "decomposition",
    "SupervisedLDAClassifier": "decomposition",
    "SupervisedLDARegressor": "decomposition",
    "FrageEmbedding": "embedding",
    "EmbeddingAligner": "embedding",
    "GRUIImputer": "impute",
    "LabeledKFold": "model_selection",
    "labeled_cross_val_predict": "model_selection",
    "labeled_scorer": "model_selection",
    "NeuralClassifier": "neural",
    "NeuralRegressor": "neural",
    "GeometricAnomalyDetector": "outlier",
    "MahalanobisOODDetector": "outlier",
    "RollingFeatures": "preprocessing",
    "TableEncoder": "preprocessing",
    "FlowGMMClassifier": "semi_supervised",
    "NewSampClassifier": "linear_model",
    "NewSampRegressor": "linear_model",
    "DRAGANSampler": "generative",
    "ImageRegressor": "image",
    "ImageSegmenter": "image",
    "ViewportLocator": "image",
    "compare_augmentations": "image",
    "PredictionDepth": "inspection",
    "saliency_sanity_check": "inspection",
    "adversarial_transfer": "inspection",
    "feature_dependencies": "inspection",
    "feature_drift": "inspection",
    "EmbeddingDisplay": "inspection",
    "noise_test": "model_selection",
    "adapted_scorer": "transfer",
    "MAMLClassifier": "transfer",
    "MAMLRegressor": "transfer",
    "SelectiveTransferClassifier": "transfer",
    "AttentiveReader": "sequence",
    "ConstituencyParser": "sequence",
    "KnowledgeTracer": "sequence",
    "Seq2Seq": "sequence",
    "SequenceClassifier": "sequence",
    "SequenceEncoder": "sequence",
}


__getattr__, __dir__ = make_lazy_exports(__name__, _FAMILY)
