"""
Topics
======

Find what generated reviews are about, and then the topics that predict a rating.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skdigest import MomentLDA, SupervisedLDAClassifier, Vocabulary

SUBJECTS = ["room bed shower towel", "soup bread wine waiter", "train taxi station bus"]
MOODS = ["slow dirty rude", "quick clean kind"]

rng = np.random.default_rng(0)
liked = rng.integers(2, size=1500)
reviews = [
    " ".join(
        [
            *rng.choice(rng.choice(SUBJECTS).split(), rng.integers(10, 60)),
            *rng.choice(MOODS[mood].split(), 2),
        ]
    )
    for mood in liked
]
train, test, y_train, y_test = train_test_split(reviews, liked, random_state=0)

pipelines = {
    "Unsupervised": make_pipeline(Vocabulary(), MomentLDA(3), LogisticRegression()),
    "Supervised": make_pipeline(
        Vocabulary(), SupervisedLDAClassifier(3, random_state=0)
    ),
}
for name, pipeline in pipelines.items():
    pipeline.fit(train, y_train)
    print(f"{name} topics, accuracy {pipeline.score(test, y_test):.2f}")
    words = pipeline[0].get_feature_names_out()
    topics = pipeline[1].components_
    shares = topics / topics.sum(axis=1, keepdims=True)
    for distinctive in shares / shares.sum(axis=0):
        print("   ", *words[np.argsort(-distinctive)[:3]])
