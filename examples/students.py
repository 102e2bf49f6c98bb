"""
Following students
==================

Predict each next answer in a simulated class, in which fractions and ratios need the
same ability and spelling another.

Run it with an output directory for the plot.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from skdigest.sequence import KnowledgeTracer, MasteryDisplay

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

rng = np.random.default_rng(0)
student, step = np.divmod(np.arange(500 * 30), 30)
skill = rng.integers(3, size=len(step))
ability = rng.normal(-1, 1.5, (500, 2))[student, skill // 2] + step / 15
log = pd.DataFrame(
    {
        "student": student,
        "skill": np.array(["fractions", "ratios", "spelling"])[skill],
        "outcome": rng.random(len(step)) < expit(ability),
    }
)

tracer = KnowledgeTracer(random_state=0).fit(log[student < 400])
print(pd.DataFrame(tracer.skill_influence(), tracer.skills_, tracer.skills_).round(2))
print(f"AUC on new students: {tracer.score(log[student >= 400]):.3f}")

display = MasteryDisplay.from_estimator(tracer, log[student == 400])
display.figure_.savefig(output_directory / "mastery.png", dpi=90)
