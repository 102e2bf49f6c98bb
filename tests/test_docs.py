import inspect
import re
import tomllib
from ast import literal_eval
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path

from packaging.version import Version

from tests.estimators import NAMES

ROOT = Path(__file__).parents[1]
PACKAGES = [
    import_module(f"skdigest.{path.parent.name}")
    for path in (ROOT / "skdigest").glob("[a-z]*/__init__.py")
]


def test_api_reference_lists_every_public_name():
    listed = re.findall(r"~(\S+)", (ROOT / "docs/api.rst").read_text(encoding="utf-8"))
    assert set(listed) == {f"{p.__name__}.{n}" for p in PACKAGES for n in p.__all__}


def iter_public_objects():
    """Yield each public class and function, and the methods that skdigest defines."""
    for package in PACKAGES:
        for public_object in filter(
            callable, (getattr(package, n) for n in package.__all__)
        ):
            yield public_object.__name__, public_object
            for name, method in inspect.getmembers(public_object, inspect.isroutine):
                module_name = getattr(inspect.unwrap(method), "__module__", None) or ""
                if not name.startswith("_") and module_name.startswith("skdigest"):
                    yield f"{public_object.__name__}.{name}", method


def parse_section(documented, section):
    """Return the heading and the description of each entry in a numpydoc section."""
    pattern = rf"^(?:{section})\n-+\n(.*?)(?:\n\n|\Z)"
    match = re.search(pattern, inspect.getdoc(documented) or "", re.M | re.S)
    return re.findall(r"^(\S.*)((?:\n .*)*)", match[1], re.M) if match else []


def find_docstring_errors(public_object):
    """Yield what a docstring lacks, or where it differs from the signature."""
    for heading, text in parse_section(
        public_object, "Parameters|Attributes|Returns|Yields"
    ):
        if not text:
            yield f"no description of {heading}"
    if inspect.isclass(public_object) and not inspect.isfunction(
        public_object.__init__
    ):
        return
    signature = inspect.signature(public_object)
    types = {}
    for heading, _ in parse_section(
        public_object, "Attributes" if is_dataclass(public_object) else "Parameters"
    ):
        names, _, type_text = heading.partition(" : ")
        types |= dict.fromkeys(names.replace("*", "").split(", "), type_text)
    parameters = {n: p for n, p in signature.parameters.items() if n != "self"}
    if inspect.isclass(
        public_object
    ) and not public_object.__init__.__module__.startswith("skdigest"):
        parameters = {}
    if set(types) != set(parameters) or not all(types.values()):
        yield f"parameters {list(types)} for {list(parameters)}"
    for name, parameter in parameters.items():
        if parameter.default is not parameter.empty and not is_dataclass(public_object):
            documented_default = types.get(name, "").partition("default=")[2]
            if (
                not documented_default
                or literal_eval(documented_default) != parameter.default
            ):
                yield f"the default of {name}"
    has_return_value = (
        not inspect.isclass(public_object) and signature.return_annotation is not None
    )
    if has_return_value and not parse_section(public_object, "Returns|Yields"):
        yield "nothing on what it returns"


def test_every_public_docstring_is_complete():
    errors_by_name = {
        name: list(find_docstring_errors(public_object))
        for name, public_object in iter_public_objects()
    }
    assert len(errors_by_name) > 400
    assert {name: errors for name, errors in errors_by_name.items() if errors} == {}


def test_selection_guide_names_every_estimator():
    page = (ROOT / "docs/choosing.md").read_text(encoding="utf-8")
    assert [name for name in NAMES if f"`{name}`" not in page] == []


def test_oldest_constraints_equal_minimum_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))[
        "project"
    ]
    pins = dict(
        re.findall(r"(\S+)==(\S+)", (ROOT / "constraints-oldest.txt").read_text())
    )
    for name, minimum_version in (
        requirement.split(">=") for requirement in project["dependencies"]
    ):
        assert Version(pins[name]) == Version(minimum_version)
