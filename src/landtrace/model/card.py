"""`model.json`: everything about a model but its weights."""

import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from landtrace.scene.classes import LandClass

FORMAT_VERSION = 1

Task = Literal["buildings", "landcover", "change"]


class ModelCard(BaseModel):
    """What a model reads, how it is run, what its outputs mean and where it came from."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format_version: Literal[1] = 1
    task: Task
    architecture: str
    options: dict[str, Any] = {}

    bands: list[str] = Field(min_length=1)
    accepts_gray: bool = False
    """Whether one panchromatic band may stand in for all of `bands`."""
    scaling: Literal["0-255", "balanced"] = "0-255"
    """Both are bytes. With "balanced", raw counts are first made to look like a photograph."""
    value_range: tuple[float, float] | None = None
    """Black and white in its training imagery, if that was not 8 bits."""
    height: Literal["none", "optional", "required"] = "none"
    pixel_size_m: float | None = Field(gt=0)
    """The ground resolution it runs at. None: trained on plain tiles, it takes pixels as given."""
    classes: list[LandClass] = Field(min_length=2, max_length=255)

    window: int = Field(gt=0, le=4096)
    """The side of a training crop, and with `blend` of every input."""
    margin: int = Field(ge=0, le=1024)
    """The context that each side of an input needs."""
    stride: int = Field(gt=0, le=256)
    """Inputs' sizes and origins are multiples of this."""
    output_stride: Literal[1, 2]
    blend: bool
    """Whether the network sees its whole input, so that overlapping windows must be blended."""
    int8: bool = False

    training: dict[str, Any] = {}
    credits: list[str] = []
    licence: str = "unstated"
    scores: dict[str, Any] = {}
    limitations: list[str] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window % self.stride or self.stride % self.output_stride:
            raise ValueError("window, stride and output_stride must each divide the one before")
        if self.blend and 2 * self.margin >= self.window:
            raise ValueError("the margins leave nothing of the window")
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range must rise from black to white")
        codes = {each.code for each in self.classes}
        if len(codes) < len(self.classes):
            raise ValueError("two classes have the same code")
        if not all(re.fullmatch("#[0-9a-fA-F]{6}", each.color) for each in self.classes):
            raise ValueError("a class's color must be written #rrggbb")
        return self

    @property
    def inputs(self) -> dict[str, int]:
        """The graph's inputs, and the channels of each."""
        channels = {"image": len(self.bands)}
        if self.height != "none":
            channels["height"] = 1
        if self.task == "change":
            channels["before"] = len(self.bands)
        return channels

    @property
    def outputs(self) -> int:
        """The channels of `probabilities`: building and edge, changed, or one for each class."""
        return {"buildings": 2, "change": 1, "landcover": len(self.classes)}[self.task]
