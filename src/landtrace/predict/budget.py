"""How large a network's inputs may be, and how many may run at once, within `--memory`."""

from dataclasses import dataclass

from landtrace.errors import InputError
from landtrace.model.backends import Runtime
from landtrace.model.folder import Model
from landtrace.predict.work import BASE_MEMORY_MB, DEFAULT_MEMORY_MB, Work

# Sides of an input, with its margins. The first wastes least on margins.
_SIDES = (2176, 1664, 1152, 768)

# Bytes of working memory for each input pixel, measured with room to spare.
_LIGHT_NETWORK_BYTES = {"int8": 45, "float32": 130}
_HEAVY_NETWORK_BYTES = {"int8": 450, "float32": 1000}
# A compiled model, as a multiple of its file.
_WEIGHT_COPIES = {"int8": 2.0, "float32": 2.0}


@dataclass(frozen=True)
class Budget:
    """Inputs of at most `side` pixels, `streams` at once, with `spare_mb` to read ahead into."""

    side: int
    streams: int
    spare_mb: float


def budget(model: Model, runtime: Runtime, work: Work) -> Budget:
    """The side is the largest of which two fit, whatever the threads, so they change no pixel."""
    card = model.card
    if runtime.device != "cpu":
        return Budget(_SIDES[0], work.workers, 0)
    weights = model.graph(runtime.precision == "int8").stat().st_size / 1e6
    weights *= _WEIGHT_COPIES[runtime.precision]
    room = (work.memory_mb or DEFAULT_MEMORY_MB) - BASE_MEMORY_MB - weights
    # A higher limit gives more streams, not other pixels.
    usual_room = min(room, DEFAULT_MEMORY_MB - BASE_MEMORY_MB - weights)
    fitting = (side for side in _SIDES if 2 * _stream_mb(model, runtime, side) <= usual_room)
    side = next(fitting, _SIDES[-1])
    each = _stream_mb(model, runtime, side)
    if work.memory_mb is not None and each > room:
        raise InputError(
            f"--memory {work.memory_mb:.0f}MB is too little for the model {model.folder} "
            f"({card.architecture}). Give at least {work.memory_mb + each - room + 10:.0f}MB."
        )
    streams = min(work.how_many_fit(each, weights), work.workers)
    return Budget(side, streams, max(room - streams * each, 0))


def _stream_mb(model: Model, runtime: Runtime, side: int) -> float:
    """What one thread holds: the network's working memory, and a block going in and coming out."""
    card = model.card
    light = card.architecture == "compact"
    network = (_LIGHT_NETWORK_BYTES if light else _HEAVY_NETWORK_BYTES)[runtime.precision]
    network *= len(card.inputs) ** 0.7 * int(card.options.get("magnify", 1)) ** 2
    block = 2 * sum(card.inputs.values()) + 10 * card.outputs / card.output_stride**2
    return (network * (card.window if card.blend else side) ** 2 + block * side**2) / 1e6
