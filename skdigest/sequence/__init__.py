"""Models of tokens, series and event logs."""

from skdigest.sequence.classifier import SequenceClassifier
from skdigest.sequence.cloze import make_cloze
from skdigest.sequence.displays import AttentionDisplay, MasteryDisplay
from skdigest.sequence.encoder import SequenceEncoder
from skdigest.sequence.parser import ConstituencyParser, tree_words
from skdigest.sequence.reader import AttentiveReader
from skdigest.sequence.seq2seq import Seq2Seq, UnknownTokenWarning
from skdigest.sequence.tracer import KnowledgeTracer

__all__ = [
    "AttentionDisplay",
    "AttentiveReader",
    "ConstituencyParser",
    "KnowledgeTracer",
    "MasteryDisplay",
    "Seq2Seq",
    "SequenceClassifier",
    "SequenceEncoder",
    "UnknownTokenWarning",
    "make_cloze",
    "tree_words",
]
