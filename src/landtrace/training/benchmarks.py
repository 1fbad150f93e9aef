"""Published benchmarks as they unpack: their files, splits, palettes, bands and resolution."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from landtrace.errors import InputError
from landtrace.scene.palettes import GID_CLASSES, ISPRS_CLASSES
from landtrace.training.layouts import Layout, Tile, find_layout, pair_files, subfolder

VAIHINGEN_TRAIN = (1, 3, 5, 7, 11, 13, 15, 17, 21, 23, 26, 28, 30, 32, 34, 37)
VAIHINGEN_TEST = (2, 4, 6, 8, 10, 12, 14, 16, 20, 22, 24, 27, 29, 31, 33, 35, 38)
POTSDAM_TEST = (
    *((2, 13), (2, 14), (3, 13), (3, 14), (4, 13), (4, 14), (4, 15)),
    *((5, 13), (5, 14), (5, 15), (6, 13), (6, 14), (6, 15), (7, 13)),
)
_RGB, _NIR_RG = ("red", "green", "blue"), ("nir", "red", "green")
_DEPTH = 4

Key = tuple[int | str, ...]


def find_benchmark(
    folder: Path, task: str, heights: dict[str, Path | str], bands: Sequence[str] | None
) -> Layout | None:
    """Vaihingen, Potsdam or GID below the folder, or a data set wrapped in one more folder.

    Where a benchmark comes in several sets of bands, the first that has all of `bands` is taken.
    `heights` replace the benchmark's own.
    """
    files = _tiffs(folder) if task != "change" else []
    layout = _vaihingen(files) or _potsdam(files, bands) or _gid(files, bands)
    if layout and not layout.splits["train"]:
        raise InputError(
            f"{folder} holds only test images of {layout.benchmark}. Unpack the training ones too."
        )
    if layout and heights:
        labels = {Path(tile.image): tile.partners["label"] for tile in layout.splits["train"]}
        tiles = pair_files(list(labels), heights)
        for tile in tiles:
            tile.partners["label"] = labels[Path(tile.image)]
        return replace(layout, splits={"train": tiles})
    if layout:
        return layout
    inner = [path for path in folder.iterdir() if path.is_dir() and subfolder(path, "train")]
    layout = find_layout(inner[0], task, heights) if len(inner) == 1 else None
    return layout and recognise(layout, inner[0], task)


def recognise(layout: Layout, folder: Path, task: str) -> Layout:
    """Name a plain layout that is WHU or LEVIR-CD, whose files do not state their resolution."""
    name, tiles, size = ("LEVIR-CD", 445, 0.5) if task == "change" else ("WHU", 4736, 0.3)
    whole = subfolder(folder, "test") or (folder / "list" / "test.txt").is_file()
    named = re.search(rf"(?<![a-z]){name.split('-')[0]}(?![a-z])", folder.resolve().name, re.I)
    if whole and task != "landcover" and (named or len(layout.splits["train"]) == tiles):
        return replace(layout, benchmark=name, pixel_size=size)
    return layout


def _vaihingen(files: list[Path]) -> Layout | None:
    name = r"top_mosaic_09cm_area(\d+)"
    images = _matching(files, rf"top/{name}")
    if not images:
        return None
    labels = _matching(files, rf".*/{name}_noBoundary") | _matching(files, rf"(?!top/).*/{name}")
    train = {key: path for key, path in images.items() if key[0] in VAIHINGEN_TRAIN}
    tiles = _tiles(train, labels, _matching(files, r".*/dsm_09cm_matching_area(\d+)"))
    return Layout({"train": tiles}, [], "Vaihingen", ISPRS_CLASSES, _NIR_RG, 0.09)


def _potsdam(files: list[Path], wanted: Sequence[str] | None) -> Layout | None:
    name = r".*/top_potsdam_(\d+)_(\d+)"
    kinds = {f"{name}_RGB": _RGB, f"{name}_IRRG": _NIR_RG, f"{name}_RGBIR": (*_RGB, "nir")}
    images, bands = _with_bands(files, kinds, wanted)
    if not images:
        return None
    labels = _matching(files, f"{name}_label_noBoundary") | _matching(files, f"{name}_label")
    train = {key: path for key, path in images.items() if key not in POTSDAM_TEST}
    tiles = _tiles(train, labels, _matching(files, r".*/dsm_potsdam_(\d+)_(\d+)"))
    return Layout({"train": tiles}, [], "Potsdam", ISPRS_CLASSES, bands, 0.05)


def _gid(files: list[Path], wanted: Sequence[str] | None) -> Layout | None:
    kinds = {"image_RGB/(.+)": _RGB, "image_NirRGB/(.+)": ("nir", *_RGB)}
    # The set of 15 classes unpacks beside this one, with image folders of the same names.
    roots = {file.parent.parent for file in files if file.parent.name.lower() == "label_5classes"}
    images, bands = _with_bands([f for f in files if f.parent.parent in roots], kinds, wanted)
    if not images:
        return None
    tiles = _tiles(images, _matching(files, "label_5classes/(.+)_label"), {})
    return Layout({"train": tiles}, [], "GID", GID_CLASSES, bands, 4.0)


def _with_bands(
    files: list[Path], kinds: dict[str, tuple[str, ...]], wanted: Sequence[str] | None
) -> tuple[dict[Key, Path], tuple[str, ...] | None]:
    found = [(images, bands) for name, bands in kinds.items() if (images := _matching(files, name))]
    suitable = [each for each in found if set(wanted or ()) <= set(each[1])]
    return (suitable or found)[0] if found else ({}, None)


def _tiles(images: dict[Key, Path], labels: dict[Key, Path], dsms: dict[Key, Path]) -> list[Tile]:
    roles = {"label": labels, "dsm": dsms} if dsms else {"label": labels}
    for role, files in roles.items():
        for key in sorted(images.keys() - files.keys()):
            raise InputError(
                f"{images[key]} has no {role} file. Unpack all of the benchmark's archives into "
                "one folder, or remove the image."
            )
    return [Tile(images[key], {role: roles[role][key] for role in roles}) for key in sorted(images)]


def _matching(files: list[Path], pattern: str) -> dict[Key, Path]:
    """The files whose `folder/stem` fits the pattern, by its groups; the first of any twins."""
    found: dict[Key, Path] = {}
    for file in files:
        if match := re.fullmatch(pattern, f"{file.parent.name}/{file.stem}", re.I):
            numbered = match.re.pattern.count(r"(\d+)")
            found.setdefault(tuple(map(int, match.groups())) if numbered else match.groups(), file)
    return found


def _tiffs(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        deep = len(Path(parent).relative_to(folder).parts) >= _DEPTH
        folders[:] = [] if deep else sorted(name for name in folders if name[0] not in "._")
        tiffs = (name for name in names if name.lower().endswith((".tif", ".tiff")))
        files += [Path(parent, name) for name in sorted(tiffs) if not name.startswith(".")]
    return files
