"""The colours of each status, for a GIS and for the report."""

from collections.abc import Iterable

from landtrace.scene.classes import CHANGE_CLASSES, LandClass
from landtrace.vector.style import Style

# An updated layer shows every row. The last two codes are in no raster.
UPDATE_CLASSES = (
    *CHANGE_CLASSES[2:],
    LandClass(5, "unchanged", "#c0bfbc"),
    LandClass(6, "not_seen", "#c061cb"),
)


def status_style(classes: Iterable[LandClass]) -> Style:
    """A fill for each value of the field `status`."""
    return Style("status", tuple((c.name, c.name.replace("_", " "), c.color) for c in classes))
