"""Average the teachers' predictions, each weighted by its held-out likelihood."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from skdigest._stats.subsampling import subsample_rows
from skdigest.semi_supervised._calibration import MAX_ROWS, fit_intercepts
from skdigest.semi_supervised._class_prior import estimate_class_prior
from skdigest.semi_supervised._dataset import SoftTargets
from skdigest.semi_supervised._gaussian_processes import (
    MAX_EVIDENCE_LABELS,
    PseudoLabels,
    predict_pseudo_labels,
    sample_labeled_rows,
    temper_evidence,
)
from skdigest.semi_supervised._graph import (
    LabelMasses,
    build_graph,
    compute_unit_vectors,
    predict_with_masses,
    smooth_probabilities,
    spread_labels,
)
from skdigest.semi_supervised._novelty import discount_covariate_shift, estimate_novelty

# Prior log-odds against the Gaussian processes on all columns. Selected on the design
# sets of the "Few labels" benchmark.
WORD_GRAPH_LOG_ODDS = 4.0
# For the columns that are not text: alone, and multiplied by the word graph.
NON_TEXT_LOG_ODDS = 3.0
# The graph of the features loses on most mixed tables and wins on embeddings, which a
# few labels cannot tell. Its log-odds are interpolated by the count of numeric columns.
FEATURE_GRAPH_LOG_ODDS = {32: -2.5, 256: 2.5}
# With more labels per class, a positive prior shrinks in proportion.
MAX_LABELS_FOR_FULL_PRIOR = 10


class TeacherInput(NamedTuple):
    """The rows that the teachers see."""

    features: np.ndarray
    # Without compressed tails, which would inflate the prior of a small class.
    linear_features: np.ndarray
    # The TF-IDF vectors of a table with text, and the mask of its other features.
    word_vectors: sparse.csr_array | None
    non_text_mask: np.ndarray
    targets: np.ndarray  # one-hot, or 0 for an unlabelled row
    weights: np.ndarray
    folds: np.ndarray


class Teacher(NamedTuple):
    """A teacher's log-likelihoods of the classes, up to a constant per row."""

    log_odds: float  # prior, against the Gaussian processes on all columns
    unlabeled: np.ndarray
    validation: np.ndarray  # out of fold
    uses_graph: bool = False
    # Features of the unlabelled rows, in which the classes are linearly separable.
    smoothing_features: np.ndarray | None = None


def average_teachers(
    rows: TeacherInput, prior: np.ndarray | None, rng: np.random.Generator
) -> SoftTargets:
    """Predict the unlabelled rows.

    If the class ``prior`` is None it is estimated, and classes may be without labels.
    """
    targets = rows.targets
    unlabeled_mask = ~targets.any(axis=1)
    labeled = sample_labeled_rows(targets, rng)
    validation_rows = labeled[:MAX_EVIDENCE_LABELS]
    labels = targets[validation_rows]

    # The components of an irrelevant text would dilute the other columns.
    column_subsets: list[np.ndarray | slice] = [slice(None)]
    if rows.word_vectors is not None and rows.features[:, rows.non_text_mask].any():
        column_subsets.append(rows.non_text_mask)
    regressions = [
        predict_pseudo_labels(
            rows.features[:, columns], targets, rows.weights, rows.folds, labeled, rng
        )
        for columns in column_subsets
    ]
    best = int(np.argmax([result.validation_score for result in regressions]))

    def spread_on_graph(vectors: np.ndarray | sparse.csr_array) -> LabelMasses:
        weighted_targets = targets * rows.weights[:, None]
        adjacency = build_graph(vectors, rng)
        return spread_labels(adjacency, weighted_targets, rows.folds, validation_rows)

    graph_masses = [spread_on_graph(compute_unit_vectors(rows.features, rng))]
    if rows.word_vectors is not None:
        graph_masses.append(spread_on_graph(rows.word_vectors))

    teachers = _list_teachers(rows, regressions, graph_masses, labels)
    teacher_weights = _compute_teacher_weights(teachers, labels, targets.sum())

    # Rows of classes without labels do not count towards the class proportions.
    novelty = np.zeros(unlabeled_mask.sum())
    weights = rows.weights.copy()
    if prior is None:
        probabilities = softmax(regressions[best].log_likelihoods, axis=1)
        novelty = estimate_novelty(graph_masses[-1], probabilities, labels)
        novelty = discount_covariate_shift(
            novelty, probabilities, rows.features, targets
        )
        weights[unlabeled_mask] *= 1 - novelty
        graph_probabilities = np.zeros_like(probabilities)
        for teacher, weight in zip(teachers, teacher_weights, strict=True):
            if teacher.uses_graph:
                graph_probabilities += weight * softmax(teacher.unlabeled, axis=1)
        features = rows.linear_features[:, column_subsets[best]]
        prior = estimate_class_prior(
            features, targets, weights, regressions[best], graph_probabilities
        )

    posteriors = [
        _compute_posteriors(teacher, prior, weights[unlabeled_mask])
        for teacher in teachers
    ]
    return SoftTargets(np.average(posteriors, 0, teacher_weights), novelty)


def _list_teachers(
    rows: TeacherInput,
    regressions: list[PseudoLabels],
    graph_masses: list[LabelMasses],
    labels: np.ndarray,
) -> list[Teacher]:
    """Return the teachers, with their prior log-odds.

    ``graph_masses`` are those of the feature graph and, with text, of the word graph.
    ``regressions`` are on all columns and, if text has others beside it, on those.
    """
    processes = [(r.log_likelihoods, r.validation_log_likelihoods) for r in regressions]
    graphs = [predict_with_masses(masses, labels) for masses in graph_masses]
    # Count the numeric columns: an indicator takes only its extreme values.
    features = rows.features
    is_interior = (features > features.min(axis=0)) & (features < features.max(axis=0))
    n_numbers = np.sum(is_interior.any(axis=0) & rows.non_text_mask)
    feature_log_odds = np.interp(
        n_numbers, list(FEATURE_GRAPH_LOG_ODDS), list(FEATURE_GRAPH_LOG_ODDS.values())
    )
    teachers = [
        Teacher(0, *processes[0]),
        Teacher(float(feature_log_odds), *graphs[0], uses_graph=True),
    ]
    if len(graphs) == 1:
        return teachers
    components = features[np.ix_(~rows.targets.any(axis=1), ~rows.non_text_mask)]
    words = Teacher(
        WORD_GRAPH_LOG_ODDS, *graphs[1], uses_graph=True, smoothing_features=components
    )
    if len(processes) == 1:
        return [*teachers, words]
    non_text = Teacher(NON_TEXT_LOG_ODDS, *processes[1])
    product = Teacher(
        NON_TEXT_LOG_ODDS,
        words.unlabeled + non_text.unlabeled,
        words.validation + non_text.validation,
        uses_graph=True,
    )
    return [*teachers, words, non_text, product]


def _compute_teacher_weights(
    teachers: list[Teacher], labels: np.ndarray, n_labels: int
) -> np.ndarray:
    """Return the tempered posterior over the teachers.

    ``labels`` are the one-hot classes of the validation rows, a sample of ``n_labels``.
    """
    log_counts = np.log(labels.sum(axis=0) + 1e-3)
    log_likelihoods = np.array([teacher.validation for teacher in teachers])
    log_posteriors = log_softmax(log_likelihoods + log_counts, axis=2)
    log_evidences = np.sum(labels * log_posteriors, axis=(1, 2))
    log_priors = np.array([teacher.log_odds for teacher in teachers], float)
    labels_per_class = n_labels / labels.shape[1]
    log_priors[log_priors > 0] *= min(MAX_LABELS_FOR_FULL_PRIOR / labels_per_class, 1)
    return np.asarray(softmax(log_priors + temper_evidence(log_evidences, len(labels))))


def _compute_posteriors(
    teacher: Teacher, prior: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the class probabilities of the unlabelled rows.

    A label in a dense region spreads further than others. So a graph's probabilities
    are balanced by Sinkhorn's iteration, until their weighted mean is ``prior``.
    """
    logits = teacher.unlabeled + np.log(prior)
    if not teacher.uses_graph:
        return np.asarray(softmax(logits, axis=1))

    def balance_classes(logits: np.ndarray) -> np.ndarray:
        intercepts = fit_intercepts(
            subsample_rows(logits, MAX_ROWS), subsample_rows(weights, MAX_ROWS), prior
        )
        return np.asarray(softmax(logits + intercepts, axis=1))

    posteriors = balance_classes(logits)
    if teacher.smoothing_features is None:
        return posteriors
    return balance_classes(
        smooth_probabilities(teacher.smoothing_features, posteriors, weights)
    )
