"""Aerial and satellite imagery in; map layers out.

Each command is a function here: `landtrace.buildings("ortho.tif", "buildings.gpkg")`.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from landtrace.errors import InputError
from landtrace.version import __version__ as __version__

if TYPE_CHECKING:
    from landtrace.jobs.buildings import buildings
    from landtrace.jobs.change import change
    from landtrace.jobs.demo import demo
    from landtrace.jobs.evaluate import evaluate
    from landtrace.jobs.export import export
    from landtrace.jobs.height import height
    from landtrace.jobs.inspect import inspect
    from landtrace.jobs.landcover import landcover
    from landtrace.jobs.train import train
    from landtrace.jobs.update import update

__all__ = [
    "InputError",
    "buildings",
    "change",
    "demo",
    "evaluate",
    "export",
    "height",
    "inspect",
    "landcover",
    "train",
    "update",
]


@cache
def __getattr__(name: str) -> Any:
    """Import a job when it is first used, so that each loads only the libraries it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'landtrace' has no attribute {name!r}")
    from landtrace.jobs.calling import public

    return public(getattr(import_module(f"landtrace.jobs.{name}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
