"""A job's result as JSON, or as a few lines for people."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

from landtrace.progress import printable
from landtrace.wording import without_secrets


def as_json(result: object) -> str:
    """Strict JSON: a score that is not defined is null."""
    return json.dumps(_plain(result), indent=2, allow_nan=False)


def as_text(result: Any) -> str:
    """The result's `summary()`, then those of its `notes` that the summary lacks."""
    text = result.summary()
    notes = [f"Note: {note}" for note in getattr(result, "notes", ()) if note not in text]
    return printable(without_secrets("\n".join([text, *notes])))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump())
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return without_secrets(str(value))
