"""Settings for `make docs`."""

import re
import tempfile
from typing import Any

from sphinx_gallery.sorting import ExplicitOrder

import skdigest

project, release = "skdigest", skdigest.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
myst_heading_anchors = 3
napoleon_use_ivar = True
strip_signature_backslash = True  # keeps the underscore that ends an attribute's name
autodoc_typehints = "none"
html_theme, html_title = "furo", f"skdigest {release}"
html_show_copyright = False

LEADS = (
    "glass_box",
    "outliers_in_tables",
    "odd_rows",
    "forecast",
    "sensor_gaps",
    "few_labels",
    "dimension",
)
# The examples save their plots into the folder that they are given.
plots = tempfile.TemporaryDirectory()
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": ".",
    "within_subsection_order": ExplicitOrder([*(f"{name}.py" for name in LEADS), "*"]),
    "reset_argv": lambda *_: [plots.name],
    "download_all_examples": False,
    "write_computation_times": False,
}
# That function cannot be cached, which only makes a rebuild slower.
suppress_warnings = ["config.cache"]


def _mend(
    app: Any, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    """Unlink scikit-learn's own pages, and keep ``name_`` from being read as a link."""
    if isinstance(obj, dict):
        lines[:] = ["Each of these functions by name: " + ", ".join(obj) + "."]
    text = re.sub(r":(?:ref|term):`([^`<]*?) ?(<[^`]*>)?`", r"\1", "\n".join(lines))
    lines[:] = [
        re.sub(r"(?<=[a-z])_(?=[,)])", r"\\_", line)
        if line.startswith((":vartype", ":type", ":rtype"))
        else line
        for line in text.split("\n")
    ]


def _link_examples_to_gallery(app: Any, name: str, source: list[str]) -> None:
    """Point each link to an example at its gallery page, instead of a download."""
    source[0] = re.sub(r"\(\.\./examples/(\w+)\.py\)", r"(gallery/\1.rst)", source[0])


def setup(app: Any) -> None:
    """Register the changes to docstrings and pages."""
    app.connect("source-read", _link_examples_to_gallery)
    app.connect("autodoc-process-docstring", _mend)
