"""What every public function does with its arguments and its refusals."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from landtrace.errors import InputError
from landtrace.scene.location import is_remote, locate
from landtrace.wording import without_secrets


def public(job: Callable[..., object]) -> Callable[..., object]:
    """The job as users call it: None is a keyword's default, and no refusal holds a secret."""

    @wraps(job)
    def call(*arguments: object, **keywords: object) -> object:
        try:
            given = {name: _as_meant(each) for name, each in keywords.items() if each is not None}
            return job(*map(_as_meant, arguments), **given)
        except InputError as error:
            error.args = (without_secrets(str(error)),)
            raise

    call.__module__ = "landtrace"  # where `pickle` finds it, for a pool of processes
    return call


def _as_meant(value: object) -> object:
    """A path with its `~` spelled out, or a URL with the slash that `Path` took from it."""
    if not isinstance(value, str | Path) or os.path.lexists(value):
        return value
    if isinstance(value, Path) and is_remote(value):
        return locate(value)
    if not str(value).startswith("~"):
        return value
    # `Path` would drop the last slash, which makes `v1.2/` a folder.
    text = os.path.expanduser(value)  # noqa: PTH111
    if text.startswith("~"):
        raise InputError(f"{text} is in no user's home. Write ~/ before the name, or a full path.")
    return text
