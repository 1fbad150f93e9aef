"""Notes on imagery that may mean something other than what it is read as."""

import math

import numpy as np
from rasterio.windows import Window

from landtrace.jobs.options import Options
from landtrace.model.folder import DEFAULT_MODEL, Model
from landtrace.scene.bands import RGB, is_unnamed
from landtrace.scene.burnt_out import is_burnt_out
from landtrace.scene.imagery import Imagery
from landtrace.scene.layer import Layer
from landtrace.scene.scaling import spread
from landtrace.scene.scene import Scene

_SPOTS, _SPOT_PX = 37, 16


def image_notes(image: Layer, options: Options, model: Model | None = None) -> list[str]:
    """The notes for bands whose order is a guess, and for white roofs that count as nodata."""
    assert isinstance(image, Imagery)
    notes, header = [], image.sheets[0].header
    guessed = not options.bands and is_unnamed(header.colours, header.descriptions)
    # A model that was trained on such files has learned the same guess.
    if guessed and image.file_bands[:4] == (*RGB, "nir") and not _is_users_own(model):
        notes.append(
            f"{image.name} does not name its bands, so they are taken as red, green, blue and nir. "
            "Many satellites' are blue first: for those, give --bands blue,green,red,nir."
        )
    if is_burnt_out(image):
        notes.append(
            f"White is nodata in {image.name}, and some ground is that bright, so white roofs "
            "are missed or broken up. To map them, give --nodata -1."
        )
    return notes


def blank_notes(scene: Scene, options: Options, name: str = "the image") -> list[str]:
    """The note for a black or white collar that the file does not declare, from a few spots."""
    if options.nodata is not None:
        return []
    pixels = sum(each.width * each.height for each in scene.image.footprints())
    blocks = scene.blocks(scene.grid, max(2 * _SPOT_PX, math.isqrt(pixels) // 16))
    spots = (scene.read(scene.grid.window(_middle(block))) for block in spread(blocks, _SPOTS))
    seen = [spot.inputs["image"] for spot in spots if spot.valid.all()]
    notes = []
    for colour, value in (("black", 0), ("white", 255)):
        if (blank := sum(np.all(spot == value) for spot in seen)) > 1:
            notes.append(
                f"Roughly {blank / len(seen):.0%} of {name} is pure {colour}, and is taken as "
                f"ground. If it is not, give its value, such as --nodata {value}."
            )
    return notes


def _middle(block: Window) -> Window:
    left, top, width, height = block.flatten()
    corner = left + (width - _SPOT_PX) // 2, top + (height - _SPOT_PX) // 2
    return Window(*corner, _SPOT_PX, _SPOT_PX)


def _is_users_own(model: Model | None) -> bool:
    return model is not None and not model.folder.samefile(DEFAULT_MODEL)
