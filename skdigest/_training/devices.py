"""Select a device from the cost of a step, and create the generator of a fit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

# With fewer forward multiplications per kernel launch, the launch overhead makes a GPU
# slower than a CPU.
MIN_WORK_PER_LAUNCH = 5e5
# The multiplications per input value that are assumed for convolutional networks, to
# select the device.
MULTIPLICATIONS_PER_PIXEL = 2000
# An element of an operation other than a product or convolution takes about as long as
# this many of their multiplications.
MULTIPLICATIONS_PER_ELEMENT = 16

_GLOBAL_GENERATOR_LOCK = threading.RLock()
# A dispatch mode saves and restores process-wide flags. Modes that overlap in threads
# can leave them set, which disables torch.compile.
_DISPATCH_MODE_LOCK = threading.RLock()


class StepCost(NamedTuple):
    """The forward multiplications and the kernel launches of one training step."""

    multiplications: float
    launches: float


class _OperationCounter(TorchDispatchMode):
    """Counts the forward operations of this thread, and their multiplications."""

    n_operations = 0
    multiplications = 0.0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function.is_view:
            return result
        self.n_operations += 1
        output = result[0] if isinstance(result, tuple) else result
        if count_flops := flop_registry.get(function.overloadpacket):
            flops = count_flops(*args, **(kwargs or {}), out_val=result)
            self.multiplications += flops / 2
        elif function.overloadpacket is torch.ops.aten.mkldnn_rnn_layer:
            # The CPU's fused LSTM layer, for which torch has no formula.
            inputs, input_weights, state_weights = args[:3]
            n_steps, n_rows, _ = inputs.shape
            n_weights = input_weights.numel() + state_weights.numel()
            self.multiplications += n_steps * n_rows * n_weights
            self.n_operations += n_steps
        elif isinstance(output, torch.Tensor):
            self.multiplications += MULTIPLICATIONS_PER_ELEMENT * output.numel()
        return result

    def get_step_cost(self, row_factor: float = 1) -> StepCost:
        """Return the cost of a step on ``row_factor`` times the counted rows."""
        # The backward pass has about twice the launches; the update adds about 30.
        return StepCost(self.multiplications * row_factor, 3 * self.n_operations + 30)


@contextmanager
def count_operations() -> Iterator[_OperationCounter]:
    """Count the operations of the block; one thread does so at a time."""
    with _DISPATCH_MODE_LOCK, _OperationCounter() as counter:
        yield counter


def measure_step_cost(
    module: torch.nn.Module, inputs: torch.Tensor, n_rows: int
) -> StepCost:
    """Estimate the cost of a step on ``n_rows`` rows from a pass over ``inputs``."""
    with torch.no_grad(), count_operations() as counter:
        module.eval()(inputs)
    return counter.get_step_cost(n_rows / len(inputs))


def select_training_device(device: Any, step_cost: StepCost) -> torch.device:
    """Resolve the ``device`` parameter; raise if it names an unavailable GPU."""
    if device == "auto":
        is_large = step_cost.multiplications >= MIN_WORK_PER_LAUNCH * step_cost.launches
        return resolve_device("cuda" if is_large else "cpu")
    resolved = resolve_device(device)
    if str(device).startswith("cuda") and resolved.type != "cuda":
        raise ValueError(
            f"device={device!r}, but torch finds {torch.cuda.device_count()} CUDA "
            "devices. Use device='auto' or 'cpu'."
        )
    return resolved


def resolve_device(device: Any) -> torch.device:
    """Return ``device`` as a ``torch.device``, or the CPU for an unavailable GPU."""
    requested = torch.device(device)
    if requested.type != "cuda":
        return requested
    if torch.cuda.is_available() and (requested.index or 0) < torch.cuda.device_count():
        return requested
    return torch.device("cpu")


def make_generator(rng: np.random.Generator, device: Any = "cpu") -> torch.Generator:
    """Return a torch generator that is seeded with one draw from ``rng``."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


@contextmanager
def seed_global_generator(generator: torch.Generator) -> Iterator[None]:
    """Seed torch's global generator from ``generator``, and restore it on exit.

    A user's module draws from the global generator, so a lock serialises such fits.
    """
    device = generator.device
    gpus = [device] if device.type == "cuda" else []
    with _GLOBAL_GENERATOR_LOCK, torch.random.fork_rng(gpus):
        seed = (generator.initial_seed() + 1) % 2**63
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
