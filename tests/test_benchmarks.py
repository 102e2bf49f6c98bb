"""The suites are parsed, not imported, since some import optional libraries."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.__main__ import SUITES
from benchmarks.data import fetch
from benchmarks.harness.charts import CHARTS

ROOT = Path(__file__).parents[1]


def has_suite_definition(path):
    return any(
        isinstance(node, ast.Name)
        and isinstance(node.ctx, ast.Store)
        and node.id == "SUITE"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    )


def test_every_suite_has_module_and_markers_in_docs():
    directory = ROOT / "benchmarks"
    modules = [
        ".".join(path.relative_to(directory).with_suffix("").parts)
        for path in directory.rglob("*.py")
        if has_suite_definition(path)
    ]
    assert sorted(SUITES.values()) == sorted(modules)

    pages = (ROOT / "docs/benchmarks").glob("*.md")
    page = "".join(path.read_text(encoding="utf-8") for path in pages)
    markers = re.findall(r"^<!-- (/?\w+) -->$", page, flags=re.MULTILINE)
    pairs = zip(markers[::2], markers[1::2], strict=True)
    assert sorted(pairs) == sorted((name, f"/{name}") for name in SUITES)


def test_every_chart_finds_its_values_in_docs():
    for page, panels in CHARTS.items():
        assert (ROOT / f"docs/benchmarks/{page}.png").exists()
        assert min(len(bars.read_values()) for bars in panels) > 1


def test_fetch_converts_sources_and_skips_existing_files(tmp_path, monkeypatch):
    (tmp_path / "crabs.csv").write_text("rownames,sp,index,FL\n1,B,1,8.1\n2,,2,9.0\n")
    np.savez(tmp_path / "31_satimage-2.npz", y=[0, 1])
    monkeypatch.setattr(fetch, "R_TABLES", {"more/crabs": ("crabs", "sp", ["index"])})
    monkeypatch.setattr(fetch, "ANOMALY_SETS", "31_satimage-2")
    directory = tmp_path / "data"
    fetch.fetch_files(directory, tmp_path.as_uri(), tmp_path.as_uri())
    fetch.fetch_files(directory, "no source", "no source")
    table = pd.read_parquet(directory / "more/crabs.parquet")
    assert table.to_dict("list") == {"FL": [8.1], "target": ["B"]}
    assert np.load(directory / "anomaly/satimage_2.npz")["y"].tolist() == [0, 1]
