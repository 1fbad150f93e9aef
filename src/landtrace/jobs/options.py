"""The options that jobs share, as the command line gives them or as Python values."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypedDict

import cv2
from rasterio.crs import CRS

from landtrace.errors import InputError
from landtrace.predict.work import MIN_MEMORY_MB
from landtrace.scene.crs import parse_crs
from landtrace.scene.source import Declared

_MEGABYTES = {"": 1, "k": 1e-3, "m": 1, "g": 1e3, "t": 1e6}


class SharedOptions(TypedDict, total=False):
    """The keywords of `Options`, for `**options: Unpack[SharedOptions]`."""

    pixel_size: float | None
    bands: str | Sequence[str] | None
    input_crs: Any
    nodata: float | None
    value_range: str | Sequence[float] | None
    height_unit: str | None
    aoi: str | Path | Sequence[float] | None
    crs: Any
    device: str
    numerics: str
    threads: int | None
    memory: str | float | None
    scheduler: str | None
    workdir: str | Path | None
    overwrite: bool
    quiet: bool


@dataclass(frozen=True)
class Options:
    """The shared options, checked. Each is the command line's option of the same name."""

    pixel_size: float | None = None
    bands: str | Sequence[str] | None = None
    input_crs: Any = None
    nodata: float | None = None
    value_range: str | Sequence[float] | None = None
    height_unit: str | None = None
    aoi: str | Path | Sequence[float] | None = None
    crs: Any = None
    device: str = "cpu"
    numerics: str = "auto"
    threads: int | None = None
    memory: str | float | None = None
    scheduler: str | None = None
    workdir: str | Path | None = None
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise InputError(f"--device cannot be {self.device!r}. Choose cpu, cuda or cuda:N.")
        if self.numerics not in ("auto", "int8", "float"):
            raise InputError(f"--numerics cannot be {self.numerics!r}. Choose auto, int8 or float.")
        if self.threads is not None and self.threads < 1:
            raise InputError(f"--threads cannot be {self.threads}. Give 1 or more.")
        _ = self.memory_mb, self.output_crs, self.declared

    @property
    def declared(self) -> Declared:
        """What the user says about the imagery."""
        return Declared(
            pixel_size=self.pixel_size,
            bands=self.bands,
            crs=self.input_crs,
            nodata=self.nodata,
            value_range=self.value_range,
        )

    @property
    def output_crs(self) -> CRS | None:
        """The CRS that the user wants a vector layer in."""
        return None if self.crs is None else parse_crs(self.crs)

    @property
    def thread_count(self) -> int:
        """The threads to use: by default, the cores that this process is allowed."""
        return int(self.threads or cv2.getNumberOfCPUs())

    @property
    def memory_mb(self) -> float | None:
        """The memory limit. A bare number is megabytes, or bytes from 10 million up."""
        if self.memory is None:
            return None
        match = re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(self.memory).strip().lower())
        if not match:
            raise InputError(
                f"--memory cannot be {self.memory!r}. Give a size such as 800MB or 4GB."
            )
        number, unit = float(match[1]), match[2] or ""
        megabytes = number / 1e6 if not unit and number >= 1e7 else number * _MEGABYTES[unit]
        if match[3]:
            megabytes *= 1.024 ** ("kmgt".index(unit) + 1)
        if megabytes < MIN_MEMORY_MB:
            raise InputError(
                f"--memory {self.memory} is too little. Give at least {MIN_MEMORY_MB}MB."
            )
        return megabytes

    @property
    def unused_scheduler(self) -> list[str]:
        """The note for a job that was given a scheduler and has no use for one."""
        return ["--scheduler was not used: it runs predictions only."] if self.scheduler else []

    @property
    def given(self) -> dict[str, Any]:
        """The options that bear on the result and are not at their defaults, for a report."""
        private = ("scheduler", "workdir", "overwrite", "quiet")
        values = {each: getattr(self, each.name) for each in fields(self)}
        return {
            each.name: value
            for each, value in values.items()
            if each.name not in private and str(value) != str(each.default)
        }


def check_outline_options(threshold: float = 0.5, min_area: float | None = None) -> None:
    """Refuse a `--threshold` or a `--min-area` that makes no sense."""
    if not 0 < threshold < 1:
        raise InputError(f"--threshold cannot be {threshold}. Give a probability between 0 and 1.")
    if min_area is not None and not 0 <= min_area < math.inf:
        raise InputError(f"--min-area cannot be {min_area}. Give 0 or more square metres.")
