"""
Reading short stories
=====================

Answer where someone is now, and plot the reader's attention weights.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np

from skdigest.sequence import AttentionDisplay, AttentiveReader

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
X = []
y = []
for _ in range(1000):
    people = rng.choice(["The cook", "The guard", "The clerk"], 5)
    locations = rng.choice(["garden", "cellar", "office", "attic", "yard"], 5)
    story = " ".join(
        f"{a} went to the {b}." for a, b in zip(people, locations, strict=True)
    )
    person = rng.choice(people)
    X.append((story, f"Where is {person.lower()}?"))
    y.append(locations[people == person][-1])

reader = AttentiveReader(max_iter=12, random_state=0).fit(X[:800], y[:800])
print(f"Accuracy on new stories: {reader.score(X[800:], y[800:]):.3f}")

display = AttentionDisplay.from_estimator(reader, *X[-1])
display.figure_.savefig(output_directory / "attention.png", dpi=90)
