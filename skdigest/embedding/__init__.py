"""Word vectors."""

from typing import TYPE_CHECKING

from skdigest._base.lazy import make_lazy_exports

if TYPE_CHECKING:
    from skdigest.embedding.aligner import AlignmentWarning, EmbeddingAligner
    from skdigest.embedding.frage import FrageEmbedding

__all__ = ["AlignmentWarning", "EmbeddingAligner", "FrageEmbedding"]
__getattr__, __dir__ = make_lazy_exports(
    __name__,
    {
        "AlignmentWarning": "aligner",
        "EmbeddingAligner": "aligner",
        "FrageEmbedding": "frage",
    },
)
