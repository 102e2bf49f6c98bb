"""Convert the network inputs of older saved formats."""

from typing import Any


def pop_format_1_inputs(state: dict[str, Any]) -> dict[str, Any]:
    """Pop the format 1 attributes of ``state`` as fields of ``NetworkInputs``."""
    fields = {"shape": state["input_shape_"], "embedded": state.pop("embedded_", {})}
    for name in ("pixel_mean", "pixel_scale"):
        if f"{name}_" in state:
            fields[name] = state.pop(f"{name}_")
    return fields
