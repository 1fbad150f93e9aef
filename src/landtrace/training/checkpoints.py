"""Checkpoint files. The last one stays whole until the next is."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from landtrace.errors import InputError


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning writes in the temporary folder, and from another disk copies over the last one."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        """Write beside `path`, and then take its name."""
        data = io.BytesIO()  # PyTorch's own writer does not say that a disk is full
        torch.save(checkpoint, data)
        partial = Path(path).with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """What was saved, on the CPU."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise InputError(
            f"The checkpoint {path} cannot be read. Delete it, and the same command starts anew."
        ) from error
