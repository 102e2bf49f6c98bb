"""Download the data sets that have a stable public address into ``SKDIGEST_DATA``."""

import os
from pathlib import Path
from urllib.request import urlretrieve

import pandas as pd

RDATASETS = "https://vincentarelbundock.github.io/Rdatasets/csv"
ADBENCH = (
    "https://raw.githubusercontent.com/Minqi824/ADBench/main/adbench/datasets/Classical"
)

# Each file's R package and data set, its target, and the columns that are left out.
R_TABLES = {
    "tabular_more/ames": ("modeldata/ames", "Sale_Price", []),
    "tabular_more/concrete": ("modeldata/concrete", "compressive_strength", []),
    "tabular_more/meats": ("modeldata/meats", "fat", ["water", "protein"]),
    "tabular_more/computers": ("Ecdat/Computers", "price", []),
    "tabular_more/hitters": ("ISLR/Hitters", "Salary", []),
    "tabular_more/college": ("ISLR/College", "Apps", []),
    "tabular_more/mlc_churn": ("modeldata/mlc_churn", "churn", []),
    "tabular_more/attrition": ("modeldata/attrition", "Attrition", []),
    "tabular_more/stackoverflow": ("modeldata/stackoverflow", "Remote", []),
    "tabular_more/cells": ("modeldata/cells", "class", ["case"]),
    "tabular_more/ad_data": ("modeldata/ad_data", "Class", []),
    "tabular_more/hmda": ("AER/HMDA", "deny", []),
    "tabular_more/oj": ("ISLR/OJ", "Purchase", []),
    "tabular_more/crabs": ("MASS/crabs", "sp", ["index"]),
    "tabular_more/email": ("openintro/email", "spam", ["time"]),
    "structured/insurance": ("MASS/Insurance", None, []),
    "structured/bfi": ("psych/bfi", None, []),
}
ANOMALY_SETS = """
    2_annthyroid 6_cardio 7_Cardiotocography 12_fault 14_glass 18_Ionosphere 19_landsat
    20_letter 22_magic.gamma 23_mammography 24_mnist 25_musk 26_optdigits 28_pendigits
    29_Pima 30_satellite 31_satimage-2 32_shuttle 35_SpamBase 38_thyroid 39_vertebral
    40_vowels 41_Waveform 44_Wilt 47_yeast
"""


def fetch_files(
    directory: Path, rdatasets: str = RDATASETS, adbench: str = ADBENCH
) -> None:
    """Write each file that the directory lacks."""

    def is_needed(path: Path) -> bool:
        path.parent.mkdir(parents=True, exist_ok=True)
        return not path.exists()

    for name, (source, target, left_out) in R_TABLES.items():
        if is_needed(path := directory / f"{name}.parquet"):
            table = pd.read_csv(f"{rdatasets}/{source}.csv")
            table = table.drop(columns=["rownames", *left_out])
            if target is not None:
                last = table.pop(target).rename("target")
                table = pd.concat([table, last], axis=1).dropna(subset="target")
            table.to_parquet(path, index=False)
    for source in ANOMALY_SETS.split():
        name = source.partition("_")[2].lower().replace(".", "_").replace("-", "_")
        if is_needed(path := directory / "anomaly" / f"{name}.npz"):
            partial = path.with_suffix(".part")
            urlretrieve(f"{adbench}/{source}.npz", partial)
            partial.rename(path)


if __name__ == "__main__":
    fetch_files(Path(os.environ["SKDIGEST_DATA"]))
