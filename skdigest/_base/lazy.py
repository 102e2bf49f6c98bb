"""Export names that are imported on first use, as torch and numba load slowly."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def make_lazy_exports(
    package: str, module_by_name: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``."""

    def get_attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{module_by_name[name]}"), name)

    def list_attributes() -> list[str]:
        return sorted({*vars(sys.modules[package]), *module_by_name})

    return get_attribute, list_attributes
