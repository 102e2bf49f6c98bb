"""Version numbers, checksums, and conversion of dataclasses to fitted attributes."""

from collections.abc import Mapping
from dataclasses import fields
from types import SimpleNamespace
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np

VERSION = "0.3.0.dev0"
FORMAT_VERSION = 3

Dataclass = TypeVar("Dataclass")


def compute_checksum(value: Any, crc: int = 0) -> int:
    """Return a CRC-32 of the numbers and strings in nested plain data.

    Other objects are skipped: a nested estimator has its own checksums.
    """
    if isinstance(value, np.ndarray):
        crc = crc32(str(value.shape).encode(), crc)
        if value.dtype.kind not in "biuf":
            return compute_checksum(value.tolist(), crc)
        little_endian = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        return crc32(little_endian.data, crc)
    if isinstance(value, dict):
        crc = compute_checksum(list(value), crc)
        return compute_checksum(list(value.values()), crc)
    if isinstance(value, list | tuple):
        for item in value:
            crc = compute_checksum(item, crc32(b",", crc))
        return crc
    if isinstance(value, int | float | np.floating):
        return crc32(repr(float(value)).encode(), crc)
    if isinstance(value, str):
        return crc32(value.encode(errors="surrogatepass"), crc)
    return crc


def check_contents(state: dict[str, Any], contents: Any, version: Any) -> None:
    """Verify a saved state against ``contents``.

    That is a dict of checksums by attribute name or, in format 1, a list of names.
    """
    if not (isinstance(version, int) and version >= 1):
        raise ValueError(f"its format is {version!r}")
    missing_names = sorted(set(contents) - set(state))
    if missing_names:
        raise ValueError(f"it lacks {', '.join(missing_names)}")
    if isinstance(contents, dict):
        for name, expected in contents.items():
            if compute_checksum(state[name]) != expected:
                raise ValueError(f"{name} has changed since it was saved")


def to_fitted_attributes(instance: Any) -> dict[str, Any]:
    """Return the fields of a dataclass instance, with "_" appended to each name."""
    return {
        f"{field.name}_": getattr(instance, field.name) for field in fields(instance)
    }


def from_fitted_attributes(cls: type[Dataclass], state: Mapping[str, Any]) -> Dataclass:
    """Invert ``to_fitted_attributes``."""
    # A missing attribute must raise AttributeError, which hasattr expects.
    attributes = SimpleNamespace(**state)
    names = [field.name for field in fields(cast(Any, cls))]
    return cls(**{name: getattr(attributes, f"{name}_") for name in names})
