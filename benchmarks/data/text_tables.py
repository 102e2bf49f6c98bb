"""Tables with a text column, and a class to predict."""

import re

import pandas as pd

from benchmarks.data.files import get_data_path

DESIGN = ("app_reviews", "courses", "course_levels", "sst2", "banking")
RESERVED = ("ag_news", "movie_reviews", "genres")
N_INTENTS = 15
FIRST_GRADUATE_COURSE = 200

_FILES = {
    "app_reviews": "text_tables/app_reviews",
    "courses": "text_tables/courses",
    "course_levels": "text_tables/courses",
    "sst2": "text/sst2",
    "banking": "text_tables/banking77",
    "ag_news": "text/ag_news_test",
    "movie_reviews": "text/movie_reviews",
    "genres": "other/gum_treebank",
}


def load_text_table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Return X and y."""
    frame = pd.read_parquet(get_data_path(f"{_FILES[name]}.parquet"))
    if name == "course_levels":
        frame["target"] = frame.pop("course_numeric") >= FIRST_GRADUATE_COURSE
    elif name == "banking":
        intents = sorted(set(frame["target"]))[:N_INTENTS]
        frame = frame[frame["target"].isin(intents)]
    elif name == "genres":
        leaves = frame["tree"].map(re.compile(r"([^()\s]+)\)").findall)
        frame = pd.DataFrame({"text": leaves.map(" ".join), "target": frame["genre"]})
    X = frame.drop(columns=["target", "split", "fold"], errors="ignore")
    return X, frame["target"]
