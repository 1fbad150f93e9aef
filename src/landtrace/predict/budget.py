"""How large a network's inputs may be, and how many may run at once, within `--memory`."""

from collections.abc import Sequence
from dataclasses import dataclass

from landtrace.errors import InputError
from landtrace.model.backends import Runtime
from landtrace.model.card import ModelCard
from landtrace.model.folder import Model
from landtrace.predict.plan import Block
from landtrace.predict.work import BASE_MEMORY_MB, DEFAULT_MEMORY_MB, Work

# Sides of an input, with its margins. The first wastes least on margins.
_SIDES = (2176, 1664, 1152, 768)

# Measured bytes of working memory for each input pixel, in float and compiled for one shape.
_NETWORK_BYTES = {"compact": 50, "dsnet": 1900}
_OTHER_NETWORK_BYTES = 600
_INT8_SHARE = 0.4
_ANY_SHAPE_FACTOR = 2.2
# A compiled model, as a multiple of its file: OpenVINO keeps the weights as read and as reordered.
_WEIGHT_COPIES = 2.2


@dataclass(frozen=True)
class Budget:
    """`streams` blocks in the network at once, `in_flight` in all, and `ahead` read in advance."""

    streams: int
    in_flight: int
    ahead: int


def largest_side(model: Model, runtime: Runtime, work: Work) -> int:
    """The side of the largest block. Threads have no say in it, so they change no pixel.

    Two must fit in the default memory. Only a `--memory` too low for one makes it smaller.
    """
    weights = _weights_mb(model, runtime)
    room = (DEFAULT_MEMORY_MB - BASE_MEMORY_MB - weights) / 2
    if work.memory_mb is not None:
        room = min(room, work.memory_mb - BASE_MEMORY_MB - weights)
    needs = {side: _needs_mb(model.card, runtime, side**2) for side in _SIDES}
    return next((side for side in _SIDES if sum(needs[side]) <= room), _SIDES[-1])


def budget(model: Model, runtime: Runtime, blocks: Sequence[Block], work: Work) -> Budget:
    """How many of these blocks fit at once."""
    pixels = max(rows.length * columns.length for rows, columns in blocks)
    network, block = _needs_mb(model.card, runtime, pixels)
    weights = _weights_mb(model, runtime)
    limit = work.memory_mb or DEFAULT_MEMORY_MB
    least = BASE_MEMORY_MB + weights + network + block
    if work.memory_mb is not None and least > limit:
        raise InputError(
            f"--memory {limit:.0f}MB is too little for the model {model.folder} "
            f"({model.card.architecture}). Give at least {least + 1:.0f}MB."
        )
    streams = min(work.how_many_fit(network + block, weights), work.workers)
    spare = max(0, int((limit - least - (streams - 1) * (network + block)) // block))
    in_flight = min(streams + spare, work.workers)
    return Budget(streams, in_flight, streams + spare - in_flight)


def _weights_mb(model: Model, runtime: Runtime) -> float:
    if runtime.device != "cpu":
        return 0
    return _WEIGHT_COPIES * model.graph(runtime.precision == "int8").stat().st_size / 1e6


def _needs_mb(card: ModelCard, runtime: Runtime, pixels: int) -> tuple[float, float]:
    """For a block of so many pixels: the network's working memory, and the block's own."""
    going_in = sum(10 if name == "height" else count + 1 for name, count in card.inputs.items())
    coming_out = (7 if card.blend else 4) * card.outputs / card.output_stride**2
    block = (going_in + coming_out) * pixels / 1e6
    if runtime.device != "cpu":
        return 0, block
    each = float(_NETWORK_BYTES.get(card.architecture, _OTHER_NETWORK_BYTES))
    if card.architecture == "compact":
        each *= (1 + len(card.inputs)) / 2 * (1 if card.options.get("magnify", 1) == 1 else 4)
    each *= _INT8_SHARE if runtime.precision == "int8" else 1
    each *= 1 if card.blend or runtime.shape else _ANY_SHAPE_FACTOR
    return each * (card.window**2 if card.blend else pixels) / 1e6, block
