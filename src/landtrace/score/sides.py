"""Reading both sides as classes, and finding out what they are maps of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow.compute as pc

from landtrace.errors import InputError
from landtrace.predict.work import Work
from landtrace.progress import task as step
from landtrace.scene.classes import LandClass
from landtrace.scene.features import is_vector, iter_features, vector_info
from landtrace.scene.grid import Grid
from landtrace.scene.label_rasters import open_raster_keys
from landtrace.scene.label_vectors import DrawnKeys, open_drawn
from landtrace.scene.labels import Labels, Tally, scan, with_legend
from landtrace.scene.legend import Rules, folded
from landtrace.scene.palettes import ISPRS_CLASSES, Look
from landtrace.scene.source import Declared, open_raster
from landtrace.scene.vector_file import VectorInfo
from landtrace.score.protocols import PROTOCOLS, Protocol

_STATUSES = {"unchanged", "new", "demolished", "altered", "not_seen", "changed"}


@dataclass(frozen=True)
class Side:
    """The files of the prediction or of the truth, one for each pair, and how to read them."""

    name: str
    paths: list[str | Path]
    declared: Declared
    class_field: str | None = None
    ignore: tuple[str, ...] = ()

    @property
    def drawn(self) -> bool:
        """Whether the files are vector layers."""
        return is_vector(self.paths[0])

    @cached_property
    def typical(self) -> tuple[str | Path, VectorInfo]:
        """The first vector layer with rows, if any has: an empty tile says nothing of the rest."""
        described = ((path, vector_info(path)) for path in self.paths)
        first = next(described)
        return next((each for each in chain([first], described) if each[1].count), first)

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields of the typical vector layer; a raster has none."""
        return self.typical[1].fields if self.drawn else ()

    @cached_property
    def statuses(self) -> set[str]:
        """The values of a `status` field, if they are those that `change` and `update` write."""
        if "status" not in self.fields:
            return set()
        found: set[str] = set()
        for path in self.paths:
            if "status" in (info := vector_info(path)).fields:
                for batch in iter_features(path, columns=["status"], info=info):
                    found.update(pc.unique(batch.table[0]).to_pylist())
        return found if found <= _STATUSES else set()

    def stated_task(self) -> str | None:
        """The job that made the files, where they say so."""
        if not self.drawn:
            tag = open_raster(self.paths[0], self.declared).tags.get("LANDTRACE_TASK")
            return tag if tag in PROTOCOLS else None
        if self.statuses:
            return "change"
        if {"class", "name", "area_m2"} <= {*self.fields}:
            return "landcover"
        return "buildings" if {"id", "area_m2", "confidence"} <= {*self.fields} else None


@dataclass(frozen=True)
class Found:
    """A side's layers, and the values that each holds."""

    side: Side
    layers: list[Labels]
    tallies: list[Tally]

    @property
    def looks(self) -> set[Look]:
        """What the files say of each of their values."""
        pairs = zip(self.layers, self.tallies, strict=True)
        return {layer.keys.look(key) for layer, tally in pairs for key in tally.keys.tolist()}

    def classified(self, task: str, known: Sequence[LandClass] = ()) -> list[Labels]:
        """The layers, with one legend for all."""
        rules = Rules(task, self.side.name, self.side.ignore, tuple(known))
        layers = with_legend(self.layers, self.tallies, rules)
        if task == "buildings" and self.side.statuses:
            return [_standing(layer) for layer in layers]
        return layers


class Reader:
    """Opens the files of either side, scanning each raster as few times as it can."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._rasters: dict[tuple[object, ...], tuple[Labels, Tally]] = {}

    def rasters(self, side: Side, task: str, known: Sequence[LandClass] = ()) -> Found:
        """A side that is made of rasters."""

        def key(path: str | Path) -> tuple[object, ...]:
            return path, task == "landcover", *known

        def read(path: str | Path) -> tuple[Labels, Tally]:
            keys = open_raster_keys(path, task, side.declared, known)
            return Labels(keys), scan(keys, self._work.map)

        new = [path for path in dict.fromkeys(side.paths) if key(path) not in self._rasters]
        if new:
            with step(f"Reading {side.name}", len(new)) as advance:
                opened = (self._work.map if len(new) > 1 else map)(read, new)
                for path, each in zip(new, opened, strict=True):
                    self._rasters[key(path)] = each
                    advance()
        layers, tallies = zip(*(self._rasters[key(path)] for path in side.paths), strict=True)
        return Found(side, list(layers), list(tallies))

    def both(self, predicted: Side, true: Side, protocol: Protocol) -> tuple[Found, Found]:
        """Both sides. Of a vector layer, only the polygons on the other's raster are read."""
        task, sides = protocol.task, (predicted, true)
        known = () if protocol.two_classes else protocol.classes
        rasters = [None if side.drawn else self.rasters(side, task, known) for side in sides]
        under = rasters[1] or rasters[0]
        grids = [layer.grid for layer in under.layers] if under else None
        return (
            rasters[0] or polygons(predicted, task, grids),
            rasters[1] or polygons(true, task, grids),
        )


def polygons(side: Side, task: str, grids: list[Grid] | None) -> Found:
    """A side that is made of vector layers, each read where its grid lies."""
    field = side.class_field or ("status" if task == "buildings" and side.statuses else None)
    drawn = [
        open_drawn(path, task, [grids[number]] if grids else [], field, side.declared.crs)
        for number, path in enumerate(side.paths)
    ]
    return Found(side, [*map(Labels, drawn)], [Tally.of(each.polygons.keys) for each in drawn])


def usual_protocol(predicted: Side, true: Side, reader: Reader) -> Protocol:
    """The plain protocol of what the files say they are, or else of what their values suggest."""
    stated = predicted.stated_task()
    # `update` gives a map of all buildings, where `change` gives only the changes.
    if {"unchanged", "not_seen"} & predicted.statuses and true.stated_task() != "change":
        return PROTOCOLS["buildings"]
    if task := stated or true.stated_task():
        return PROTOCOLS[task]
    if true.class_field:
        return PROTOCOLS["landcover"]
    if predicted.drawn and true.drawn:
        has_classes = "class" in predicted.fields and "class" in true.fields
        return PROTOCOLS["landcover" if has_classes else "buildings"]
    rasters = [reader.rasters(side, "change") for side in (predicted, true) if not side.drawn]
    if all(map(_is_mask, rasters)):
        return PROTOCOLS["binary" if len(rasters) == 2 else "buildings"]
    # Codes 0 to 4 are change if the truth can only be a mask, and else may be any classes.
    if not predicted.drawn and _levels(rasters[0]) <= {0, 1, 2, 3, 4, 255}:
        only_mask = not true.drawn and _is_mask(rasters[1]) and 1 not in _levels(rasters[1])
        if only_mask or (true.drawn and "class" not in true.fields):
            return PROTOCOLS["change"]
    return PROTOCOLS["landcover"]


def in_common_classes(
    predicted: Found, true: Found, protocol: Protocol
) -> tuple[list[Labels], list[Labels]]:
    """Both sides' layers, in which one class has one code."""
    task = protocol.task
    if protocol.two_classes:
        return predicted.classified(task), true.classified(task)
    if protocol.classes:
        layers = [found.classified(task, protocol.classes) for found in (predicted, true)]
        _check_numbering(predicted.side, true.side, layers[0][0], layers[1][0], protocol)
        return layers[0], layers[1]
    # Colours and names take their codes from the side that has some.
    first, second = (
        (true, predicted) if _is_coded(true) > _is_coded(predicted) else (predicted, true)
    )
    leading = first.classified(task)
    keys = leading[0].keys
    known = dict.fromkeys(
        [*leading[0].classes, *(() if isinstance(keys, DrawnKeys) else keys.listed)]
    )
    following = second.classified(task, _known_to(first, list(known), second))
    ours, theirs = leading[0].classes, following[0].classes
    if ours and theirs and not {each.code for each in ours} & {each.code for each in theirs}:
        raise InputError(
            f"{first.side.name} has the classes {_listed(ours)}, and {second.side.name} has "
            f"{_listed(theirs)}: none is in both. Give both the same codes, names or colours, or "
            "name a benchmark's palette with --protocol."
        )
    return (leading, following) if first is predicted else (following, leading)


def _levels(found: Found) -> set[int]:
    """The values as codes, a grey as its level, and -1 for any other colour."""

    def level(look: Look) -> int:
        return next(each for each in (look.code, look.grey_level, -1) if each is not None)

    return {level(look) for look in found.looks if str(level(look)) not in found.side.ignore}


def _is_mask(found: Found) -> bool:
    """Whether the values are 0 and 1 or 255, or 0 and 255 with what lossy saving left."""
    levels = _levels(found)
    if len(levels) <= 8:
        return levels <= {0, 1, 255}
    try:
        found.classified("buildings")
    except InputError:
        return False
    return max(levels) > 239


def _is_coded(found: Found) -> bool:
    return any(look.code is not None for look in found.looks)


def _known_to(first: Found, classes: list[LandClass], second: Found) -> Sequence[LandClass]:
    """The classes to match the second side to. Bare codes beside ISPRS colours are its own."""
    if any(look.color for look in first.looks) or any(each.code == 0 for each in classes):
        return classes
    own = second.classified("landcover")[0].classes
    return own if {*own} <= {*ISPRS_CLASSES} else classes


def _check_numbering(
    predicted: Side, true: Side, ours: Labels, theirs: Labels, protocol: Protocol
) -> None:
    """Refuse codes that are not the benchmark's: another class would be left out of the mean."""
    codes = {each.code for each in protocol.classes}
    predicted_codes = {each.code for each in ours.classes}
    from_zero = 0 in predicted_codes - codes and max(codes) not in predicted_codes
    strangers = [each for each in theirs.classes if each.code not in {0, *codes}]
    if strangers or (from_zero and "0" not in true.ignore):
        side, classes = (true, strangers) if strangers else (predicted, ours.classes)
        raise InputError(
            f"{side.name} has the classes {_listed(classes)}, and the protocol {protocol.name} "
            f"has {_listed(protocol.classes)}. Use those codes or the benchmark's colours, name "
            "what is no class with --ignore, or choose --protocol landcover."
        )


def _standing(layer: Labels) -> Labels:
    """A layer of changes as the buildings that stand afterwards."""
    assert isinstance(layer.keys, DrawnKeys)
    gone = ("demolished", "background")
    names = {key: folded(layer.keys.look(key).name or "") for key in layer.legend.index}
    index = {key: int(name not in gone) for key, name in names.items()}
    return replace(layer, legend=replace(layer.legend, index=index))


def _listed(classes: Sequence[LandClass]) -> str:
    def shown(each: LandClass) -> str:
        if each.name == f"class {each.code}":
            return str(each.code)
        return each.name if each.name.startswith("#") else f"{each.code} {each.name}"

    return ", ".join(map(shown, classes[:8])) + (", ..." if len(classes) > 8 else "")
