"""Which files of a folder are images, labels, dates and heights, and which go together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from landtrace.errors import InputError
from landtrace.scene.classes import LandClass
from landtrace.scene.features import is_vector
from landtrace.scene.folder import by_stem
from landtrace.scene.source import raster_files

_FOLDER_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
    "image": ("image", "images"),
    "label": ("label", "labels", "mask", "masks"),
    "before": ("a", "before"),
    "after": ("b", "after"),
    "ndsm": ("ndsm",),
    "dsm": ("dsm",),
    "dtm": ("dtm",),
}
HEIGHT_ROLES = ("ndsm", "dsm", "dtm")
_ROLE_SUFFIX = re.compile(r"([_-](labels?|masks?|gt|noboundary|images?|n?dsm|dtm))+$", re.I)


@dataclass(frozen=True)
class Tile:
    """An image, and by role (label, before, ndsm, dsm, dtm) what goes with it.

    That is the file of its name or, for the `shared` roles, a folder or scene that serves others
    too, in which to look by position.
    """

    image: Path | str
    partners: dict[str, Path | str]
    shared: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Layout:
    """The tiles of a data set by split, and what a published benchmark is known to be."""

    splits: dict[str, list[Tile]]
    strays: list[Path] = field(default_factory=list)
    """Label files that no image is named like."""
    benchmark: str | None = None
    classes: tuple[LandClass, ...] = ()
    bands: tuple[str, ...] | None = None
    pixel_size: float | None = None


def subfolder(folder: Path, role: str) -> Path | None:
    """The folder inside this one that is named for the role, in any case."""
    names = _FOLDER_NAMES[role]
    return next(
        (p for p in sorted(folder.glob("*")) if p.name.lower() in names and p.is_dir()), None
    )


def find_layout(folder: Path, task: str, given: dict[str, Path | str]) -> Layout | None:
    """The tiles of a folder laid out for training, or None. `given` overrides its partners."""
    if train := subfolder(folder, "train"):
        found = {"train": train, "val": subfolder(folder, "val")}
        splits = {name: _tiles(path, task, given) for name, path in found.items() if path}
        return Layout(splits, _strays(tile for tiles in splits.values() for tile in tiles))
    if images := subfolder(folder, "image") or subfolder(folder, "after"):
        if subfolder(images, "train") and not raster_files(images):
            names = (name for name in ("train", "val") if subfolder(images, name))
            splits = {name: _tiles(folder, task, given, name) for name in names}
            return Layout(splits, _strays(tile for tiles in splits.values() for tile in tiles))
        tiles = _tiles(folder, task, given)
        if (folder / "list" / "train.txt").is_file():
            return Layout(_listed(folder / "list", tiles))
        return Layout({"train": tiles}, _strays(tiles))
    return None


def pair(images: Path, partners: dict[str, Path | str]) -> list[Tile]:
    """Each image of a folder with the files of its name in the partners that are folders."""
    files = raster_files(images)
    if not files:
        raise InputError(f"{images} holds no images. Put GeoTIFF, PNG or JPEG files in it.")
    return pair_files(files, partners)


def pair_files(images: list[Path], partners: dict[str, Path | str]) -> list[Tile]:
    """Each of these images with the files of its name."""
    names = {role: files_by_stem(path) for role, path in partners.items()}
    tiles = []
    for stem, image in by_stem(images).items():
        found = {role: own.get(stem) or own.get(bare_stem(stem)) for role, own in names.items()}
        named = {role: file for role, file in found.items() if file}
        tiles.append(Tile(image, partners | named, frozenset(partners.keys() - named.keys())))
    return tiles


def bare_stem(stem: str) -> str:
    """A file's stem without an ending such as `_label`, `_mask` or `_noBoundary`."""
    return _ROLE_SUFFIX.sub("", stem)


def files_by_stem(path: Path | str) -> dict[str, Path]:
    """A folder's rasters, or else its vector files, by their stems and their bare stems."""
    if not Path(path).is_dir() or is_vector(path):
        return {}
    vectors = (file for file in sorted(Path(path).iterdir()) if is_vector(file))
    files = by_stem(raster_files(Path(path)) or vectors)
    return {bare_stem(stem): file for stem, file in files.items()} | files


def _tiles(folder: Path, task: str, given: dict[str, Path | str], split: str = "") -> list[Tile]:
    """With `split`, each role's folder holds a folder for each split."""
    roles = ["after", "before", "label"] if task == "change" else ["image", "label"]
    found = {role: given.get(role) or subfolder(folder, role) for role in roles}
    if None in found.values():
        needed = "A/, B/ and label/" if task == "change" else "image/ and label/"
        held = ", ".join(sorted(p.name + "/" for p in folder.iterdir() if p.is_dir())[:8])
        raise InputError(
            f"{folder} must hold {needed} to train for {task}, but it holds "
            f"{held or 'no folders'}. Rename the folders, or check the task."
        )
    heights = {role: given[role] for role in HEIGHT_ROLES if role in given}
    if not heights and task != "change":
        kinds = ["ndsm"] if subfolder(folder, "ndsm") else ["dsm", "dtm"]
        heights = {role: path for role in kinds if (path := subfolder(folder, role))}
    partners = {role: path for role, path in found.items() if path} | heights
    if split:
        partners = {role: subfolder(Path(path), split) or path for role, path in partners.items()}
    return pair(Path(partners.pop(roles[0])), partners)


def _strays(tiles: Iterable[Tile]) -> list[Path]:
    labels = {Path(tile.partners["label"]) for tile in tiles}
    folders = {
        label.parent for label in labels if label.parent.name.lower() in _FOLDER_NAMES["label"]
    }
    return sorted({file for folder in folders for file in raster_files(folder)} - labels)


def _listed(folder: Path, tiles: list[Tile]) -> dict[str, list[Tile]]:
    """Splits given as `train.txt` and `val.txt`, with a file's name on each line."""
    named = {Path(tile.image).stem: tile for tile in tiles}
    splits = {}
    for split in ("train", "val"):
        if (listing := folder / f"{split}.txt").is_file():
            lines = listing.read_text("utf-8-sig", "replace").splitlines()
            names = [line.strip() for line in lines if line.strip()]
            splits[split] = [_look_up(name, named, listing) for name in names]
    if not splits["train"]:
        raise InputError(f"{folder / 'train.txt'} is empty. List the training images in it.")
    return splits


def _look_up(name: str, named: dict[str, Tile], listing: Path) -> Tile:
    if tile := named.get(name) or named.get(Path(name).stem):
        return tile
    raise InputError(f"{listing} names {name}, which is no image here. Add it, or remove the line.")
