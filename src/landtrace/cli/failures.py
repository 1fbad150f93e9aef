"""Turns whatever ended a command into one message and an exit status."""

import errno
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from typer import TyperException

from landtrace.errors import InputError
from landtrace.progress import printable
from landtrace.wording import without_secrets

BAD_INPUT = 2
FAULT = 1

EXTRAS = {
    "train": (
        *("torch", "torchvision", "timm", "lightning", "segmentation_models_pytorch"),
        *("nncf", "onnx", "onnxscript", "safetensors", "huggingface_hub"),
    ),
    "cluster": ("dask", "distributed"),
}
# GDAL and Arrow pass on the system's words for these errors, but not their numbers.
FULL_DISK = {code: os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)}


def explain(error: Exception) -> tuple[str, int]:
    """The message and the exit status. Only a fault in landtrace itself gets a traceback."""
    if cause := _known_cause(error):
        return printable(without_secrets(f"Error: {cause}")), BAD_INPUT
    trace = "".join(traceback.format_exception(error))
    return without_secrets(f"{trace}This is a fault in landtrace. Please report it."), FAULT


@contextmanager
def naming(output: str | None) -> Iterator[None]:
    """A write that finds the disk full names no file, so name the output."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL_DISK and output and not error.filename:
            error.filename = output
        raise


def _known_cause(error: Exception) -> str | None:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, TyperException):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "landtrace"
        message = error.format_message()
        if "extra argument" in message:
            message += "\nFor several files, give their folder. Quote a name that has spaces."
        return f"{message}\nSee `{command} --help`."
    if isinstance(error, ModuleNotFoundError):
        return _missing_extra(error)
    words = "".join(map(str, _chain(error)))
    if isinstance(error, MemoryError) or "Failed to allocate" in words:  # OpenCV and OpenVINO
        return "The memory ran out. Run the same command with a lower --memory or fewer --threads."
    if "CUDA out of memory" in words:
        return "The GPU's memory ran out. Give a lower --batch or --crop, or --device cpu."
    if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        return f"{error.object} is not a UTF-8 name, which GDAL needs. Rename the file or folder."
    where = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
    if any(full in words for full in FULL_DISK.values()):
        return (
            f"{where}the disk is full. Free some space, or give a --workdir on another disk, "
            "and run the same command again: finished work is kept."
        )
    if isinstance(error, OSError) and error.strerror and where:
        return f"{where}{error.strerror}. Check the path, and that you may read or write it."
    if isinstance(error, OSError):  # SQLite, under GDAL, does not say why it could not write.
        return f"{error}. Check that the disk is there and has room, and run the command again."
    return None


def _missing_extra(error: ModuleNotFoundError) -> str | None:
    package = (error.name or "").partition(".")[0]
    for extra, packages in EXTRAS.items():
        if package in packages:
            return f'This needs {package}, which is not installed: pip install "landtrace[{extra}]"'
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
