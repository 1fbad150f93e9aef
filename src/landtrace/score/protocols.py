"""The named ways of scoring. The same map scores points apart under two of them."""

from dataclasses import dataclass, replace

from landtrace.errors import InputError
from landtrace.scene.classes import BUILDING_CLASSES, CHANGE_CLASSES, LandClass
from landtrace.scene.palettes import GID_CLASSES, ISPRS_CLASSES

_CLUTTER, _GID_BACKGROUND = ISPRS_CLASSES[-1].code, GID_CLASSES[-1].code


@dataclass(frozen=True)
class Protocol:
    """Which pixels count, which classes are averaged, and which scores come first."""

    name: str
    description: str
    task: str
    classes: tuple[LandClass, ...] = ()
    """Empty for land cover in the user's own classes."""
    headline: tuple[str, ...] = ("iou", "f1", "precision", "recall")
    erosion: int = 0
    """Truth within this many pixels of another class is not scored."""
    unlabelled: tuple[int, ...] = ()
    outside_mean: tuple[int, ...] = ()
    published: bool = False
    """Whether every labelled pixel counts, so that one with no prediction is wrong."""

    @property
    def two_classes(self) -> bool:
        """Whether one class is scored against its background."""
        return self.task != "landcover"


_BUILDINGS = Protocol("buildings", "the building class", "buildings", BUILDING_CLASSES)
_CHANGE = Protocol(
    "change",
    "the changed class, whatever the kind of change",
    "change",
    CHANGE_CLASSES[:2],
    ("f1", "iou", "precision", "recall"),
)
_BINARY = Protocol(
    "binary",
    "the foreground of two masks",
    "buildings",
    (BUILDING_CLASSES[0], replace(BUILDING_CLASSES[1], name="foreground")),
)
_LANDCOVER = Protocol(
    "landcover",
    "means over every class on the labelled ground",
    "landcover",
    headline=("miou", "mean_f1", "oa", "kappa"),
)
_ISPRS = replace(_LANDCOVER, classes=ISPRS_CLASSES, headline=("oa", "mean_f1", "miou"))
_GID = replace(_ISPRS, classes=GID_CLASSES, outside_mean=(_GID_BACKGROUND,))


def _published(like: Protocol, name: str, description: str, **changes: object) -> Protocol:
    return replace(like, name=name, description=description, published=True, **changes)  # type: ignore[arg-type]


def _isprs(name: str, *, eroded: bool = True, clutter: bool = False) -> Protocol:
    borders = "borders eroded by 3 px" if eroded else "borders included"
    means = "OA and means over all six classes" if clutter else "clutter in OA but not in the means"
    outside_mean = () if clutter else (_CLUTTER,)
    description = f"{borders}; {means}"
    return _published(_ISPRS, name, description, erosion=3 * eroded, outside_mean=outside_mean)


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        _BUILDINGS,
        _CHANGE,
        _BINARY,
        _LANDCOVER,
        *map(_isprs, ("isprs", "vaihingen", "potsdam", "msfafnet")),
        _isprs("isprs-clutter", clutter=True),
        _isprs("isprs-full", eroded=False),
        _isprs("isprs-full-clutter", eroded=False, clutter=True),
        _published(
            _GID, "gid", "five classes; the background is unlabelled", unlabelled=(_GID_BACKGROUND,)
        ),
        _published(_GID, "eusa", "the background in OA but not in the means"),
        _published(_BUILDINGS, "whu", "the building class, over all tiles together"),
        _published(
            _BUILDINGS,
            "mdnnet",
            "pixel accuracy, the mean IoU of building and background, and building recall",
            headline=("oa", "miou", "recall"),
        ),
        _published(_CHANGE, "levir-cd", "the changed class, over all pairs together"),
        _published(
            _CHANGE,
            "dsnet",
            "the changed class over all pairs together, and kappa",
            headline=("precision", "recall", "f1", "kappa"),
        ),
    )
}


def named_protocol(name: str) -> Protocol:
    """The protocol of this name, in any case."""
    key = name.strip().lower().replace("_", "-")
    key = {"levir": "levir-cd", "gid-5": "gid"}.get(key, key)
    if key not in PROTOCOLS:
        raise InputError(f"There is no protocol {name!r}. Choose one of {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[key]
