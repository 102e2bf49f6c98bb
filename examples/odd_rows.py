"""
Unusual rows in a raw table
===========================

Find the countries whose fertility took an unusual course, without any labels.

Run it with the plot's output directory.
"""

import sys
from pathlib import Path

from matplotlib import pyplot
from statsmodels.datasets import fertility

from skdigest import GeometricAnomalyDetector

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
output_directory.mkdir(parents=True, exist_ok=True)

# The World Bank's table has names, codes, missing values and two empty columns.
table = fertility.load_pandas().data
table = table[table.count(axis=1) > 30]  # the countries with enough observed years
is_outlier = GeometricAnomalyDetector(random_state=0).fit_predict(table) == -1
print("Flagged:", ", ".join(table.loc[is_outlier, "Country Name"]))

curves = table.set_index("Country Name").loc[:, "1960":].T.rename(index=int)
figure, ax = pyplot.subplots(figsize=(8, 4), layout="constrained")
ax.plot(curves.loc[:, ~is_outlier], color="0.8", linewidth=0.5)
ax.plot(curves.loc[:, is_outlier], label=curves.columns[is_outlier])
ax.set(xlabel="year", ylabel="births per woman")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
figure.savefig(output_directory / "odd_rows.png", dpi=90)
