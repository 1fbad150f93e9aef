"""`landtrace demo`: the bundled model on a bundled image, offline."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import cv2
import numpy as np
import shapely

from landtrace.errors import InputError
from landtrace.jobs.buildings import BuildingsResult, buildings
from landtrace.jobs.options import SharedOptions
from landtrace.jobs.staging import claim, local_path
from landtrace.scene.features import read_features
from landtrace.scene.source import open_raster

SAMPLE = Path(__file__).parents[1] / "sample"
IMAGE, CREDIT, PICTURE = "nairobi.tif", "CREDIT.txt", "demo.jpg"
_PANEL_PX = 800
_OUTLINE_BGR = (0, 230, 255)
_CAPTION = "Nairobi. Imagery: OpenAerialMap contributors, CC BY 4.0"


@dataclass(frozen=True, kw_only=True)
class DemoResult(BuildingsResult):
    """The result of `buildings`, with a copy of the image and a picture of its footprints."""

    image: Path
    picture: Path

    def summary(self) -> str:
        """The result, and where to look at it."""
        return f"{super().summary()}\nOpen {self.report} in a browser, or {self.vector} in QGIS."


def demo(folder: str | Path = "landtrace-demo", **options: Unpack[SharedOptions]) -> DemoResult:
    """Map the buildings of a part of Nairobi, which the model was not trained on, into `folder`.

    An earlier demo in the folder is replaced. Other files are not, unless `overwrite` is given.
    """
    path = local_path(folder)
    image = (SAMPLE / IMAGE).read_bytes()
    if (path / IMAGE).is_file() and (path / IMAGE).read_bytes() == image:
        options["overwrite"] = True
    for name in () if options.get("overwrite") else (IMAGE, CREDIT, PICTURE):
        if os.path.lexists(path / name):
            raise InputError(f"{path / name} exists. Give --overwrite, or choose another folder.")
    result = buildings(SAMPLE / IMAGE, f"{path}{os.sep}", **options)
    assert result.vector is not None
    files = {IMAGE: image, CREDIT: (SAMPLE / CREDIT).read_bytes(), PICTURE: _picture(result.vector)}
    with claim(path) as home:
        for name, content in files.items():
            (home / "staged" / name).write_bytes(content)
            (home / "staged" / name).replace(path / name)
    return DemoResult(**vars(result), image=path / IMAGE, picture=path / PICTURE)


def _picture(footprints: Path) -> bytes:
    """The image, and beside it the same with the footprints, as a JPEG."""
    image = open_raster(SAMPLE / IMAGE)
    grid = image.grid.scaled(image.grid.width / _PANEL_PX)
    photo = cv2.cvtColor(image.read(grid).values, cv2.COLOR_RGB2BGR)
    found = read_features(footprints)
    rings = shapely.get_rings(shapely.get_parts(found.geometries))
    pixels = (grid.to_pixels(shapely.get_coordinates(ring), found.crs) - 0.5 for ring in rings)
    lines = [np.rint(16 * points).astype(np.int32) for points in pixels]
    filled = cv2.fillPoly(photo.copy(), lines, _OUTLINE_BGR, shift=4)
    mapped = cv2.addWeighted(photo, 0.75, filled, 0.25, 0)
    cv2.polylines(mapped, lines, True, _OUTLINE_BGR, 1, cv2.LINE_AA, shift=4)
    gutter = np.full((_PANEL_PX, 8, 3), 255, np.uint8)
    both = np.pad(
        np.hstack([photo, gutter, mapped]), ((0, 24), (0, 0), (0, 0)), constant_values=255
    )
    corner = 4, _PANEL_PX + 17
    cv2.putText(both, _CAPTION, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (60, 60, 60), 1, cv2.LINE_AA)
    return cv2.imencode(".jpg", both, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
