"""The accuracy of `change` and `update`, on real imagery.

    python benchmarks/change_accuracy.py ../shared/data [--model FOLDER] [--only levir|update]

LEVIR-CD pairs are scored by the F1 of changed pixels, with nodata counted as unchanged: as they
are, with BEFORE shifted by 7 and 5 px, and for AFTER against itself relit and shifted. With
`--model` the same is done for a trained model too. The trial of `update` removes a quarter of each
town's footprints and adds as many phantoms on open ground, with and without an offset of 3 m.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import rasterio
import shapely

import landtrace
from landtrace.scene.features import Features, read_features, repair
from landtrace.scene.imagery import open_imagery
from landtrace.vector.matching import overlaps
from landtrace.vector.write import write_features

TOWNS = ("banepa", "brazil", "catanduanes", "kampala", "nairobi", "zanzibar")


def shifted(image: np.ndarray) -> np.ndarray:
    """The picture moved 7 px right and 5 px down."""
    return cv2.copyMakeBorder(image, 5, 0, 7, 0, cv2.BORDER_REFLECT)[:-5, :-7]


def relit(image: np.ndarray) -> np.ndarray:
    """The picture with another gamma, contrast and colour cast, and with noise."""
    values = 255 * (image / 255) ** 0.75 * (0.7, 0.8, 0.9) + 12
    noise = np.random.default_rng(0).normal(0, 2, image.shape)
    return (values + noise).clip(0, 255).astype(np.uint8)


def changed_pixels(
    pairs: dict[str, tuple[Path, Path]],
    source: int,
    edit: Callable[[np.ndarray], np.ndarray],
    model: str,
) -> dict[str, np.ndarray]:
    """What `change` marks in each pair, with BEFORE made by editing one of its two dates."""
    with tempfile.TemporaryDirectory() as scratch:
        before, after, output = (Path(scratch, name) for name in ("A", "B", "out"))
        before.mkdir()
        after.mkdir()
        for stem, paths in pairs.items():
            cv2.imwrite(before / f"{stem}.bmp", edit(cv2.imread(paths[source])))
            (after / paths[1].name).symlink_to(paths[1].resolve())
        landtrace.change(before, after, output, model=model, pixel_size=0.5, quiet=True)
        return {stem: read_changed(output / f"{stem}.tif") for stem in pairs}


def read_changed(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read(1, masked=True).filled(0) > 0


def scores(found: dict[str, np.ndarray], labels: Path) -> tuple[float, float, float]:
    """F1, precision and recall over all the pixels."""
    truth = {stem: cv2.imread(labels / f"{stem}.png", 0) > 127 for stem in found}
    hits = sum(int((truth[stem] & mask).sum()) for stem, mask in found.items())
    marked, real = (sum(int(mask.sum()) for mask in each.values()) for each in (found, truth))
    return 2 * hits / (marked + real), hits / max(marked, 1), hits / real


def levir(folder: Path, model: str) -> None:
    """Print the figures of one model on the pairs of a folder that are not augmented copies."""
    files = [path for path in sorted((folder / "A").iterdir()) if not path.name.startswith("aug")]
    pairs = {path.stem: (path, folder / "B" / path.name) for path in files}
    f1, precision, recall = scores(changed_pixels(pairs, 0, np.asarray, model), folder / "label")
    print(f"{model}, on {len(pairs)} pairs of {folder}")
    print(f"  F1 {f1:.3f} (precision {precision:.3f}, recall {recall:.3f})", flush=True)
    moved = scores(changed_pixels(pairs, 0, shifted, model), folder / "label")[0]
    print(f"  BEFORE shifted by 7 and 5 px: F1 {moved:.3f} ({moved - f1:+.3f})", flush=True)
    itself = changed_pixels(pairs, 1, lambda image: shifted(relit(image)), model)
    shares = [mask.mean() for mask in itself.values()]
    print(f"  Itself, relit and shifted: {np.mean(shares):.4%} marked, at most {max(shares):.4%}")


def seen_whole(polygons: np.ndarray, layer: Features, sheets: Path) -> np.ndarray:
    """Which polygons, in the CRS of `layer`, have every corner on valid pixels."""
    image = open_imagery(sheets)
    grid = image.grid.scaled(4)
    valid = np.pad(image.read_valid(grid), 1)
    points, owners = shapely.get_coordinates(polygons, return_index=True)
    pixels = np.clip(grid.to_pixels(points, layer.crs) + 1, 0, np.array(valid.shape[::-1]) - 1)
    missed = ~valid[pixels[:, 1].astype(int), pixels[:, 0].astype(int)]
    return np.bincount(owners, missed, len(polygons)) == 0


def phantoms(truth: Features, sheets: Path, count: int, random: np.random.Generator) -> np.ndarray:
    """Copies of true footprints, moved to ground 3 m or more from every footprint."""
    shapes = random.choice(truth.geometries, 60 * count)
    centres = shapely.get_coordinates(shapely.centroid(truth.geometries))
    targets = random.choice(centres, len(shapes)) + random.normal(0, 25, (len(shapes), 2))
    steps = targets - shapely.get_coordinates(shapely.centroid(shapes))
    steps = np.repeat(steps, shapely.get_num_coordinates(shapes), axis=0)
    shapes = shapely.transform(shapes, lambda points: points + steps)
    near = shapely.STRtree(truth.geometries).query(shapes, "dwithin", 3)[0]
    shapes = np.delete(shapes, near)
    kept: list[shapely.Geometry] = []
    for shape in shapes[seen_whole(shapes, truth, sheets)]:
        if len(kept) < count and not shapely.intersects(shape, kept).any():
            kept.append(shape)
    return np.array(kept, object)


def doctored(town: Path) -> tuple[Features, np.ndarray]:
    """A town's layer in UTM, whose field `truth` is unchanged or demolished; the rows removed."""
    layer = read_features(town / "footprints.geojson", columns=[]).to_crs(
        rasterio.CRS.from_epsg(4326)
    )
    lon, lat = shapely.total_bounds(layer.geometries)[:2]
    layer = layer.to_crs(rasterio.CRS.from_epsg(int(32601 + (lon + 180) // 6 + 100 * (lat < 0))))
    shapes = repair(layer.geometries)
    layer = Features(shapes[shapely.is_geometry(shapes)], layer.table, layer.crs)
    random = np.random.default_rng(0)
    whole = seen_whole(layer.geometries, layer, town / "sheets")
    removed = whole & (random.random(len(whole)) < 0.25)
    added = phantoms(layer, town / "sheets", removed.sum(), random)
    truth = [*np.where(whole, "unchanged", "cut off")[~removed], *["demolished"] * len(added)]
    table = pa.table({"id": np.arange(len(truth)) + 1, "truth": list(map(str, truth))})
    old = Features(np.r_[layer.geometries[~removed], added], table, layer.crs)
    return old, layer.geometries[removed]


def update_trial(town: Path, offset: float, model: str) -> Counter[str]:
    """Counts of what was asked and what was right. A removed building must be half under `new`."""
    old, removed = doctored(town)
    moved = shapely.transform(old.geometries, lambda xy: xy + offset * np.array([0.8, -0.6]))
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "old.gpkg"), Path(scratch, "out.gpkg")
        write_features(source, [Features(moved, old.table, old.crs)], crs=old.crs)
        landtrace.update(source, town / "sheets", output, model=model, quiet=True)
        result = read_features(output)
    truth, status = (np.array(result.table[name].to_pylist()) for name in ("truth", "status"))
    counts = Counter({"lost": len(old) - int(np.not_equal(truth, None).sum())})
    for kind in ("unchanged", "demolished"):
        counts[kind] = int((truth == kind).sum())
        counts[f"right {kind}"] = int(((truth == kind) & (status == kind)).sum())
    new = result.geometries[status == "new"]
    which, by, shared = overlaps(removed, new)
    found = np.bincount(which, shared, len(removed)) >= shapely.area(removed) / 2
    counts.update({"new": len(removed), "right new": int(found.sum()), "rows added": len(new)})
    on_removed = np.bincount(by, shared, len(new)) >= shapely.area(new) / 2
    counts["right rows added"] = int(on_removed.sum())
    counts["wrongly demolished"] = int(((truth == "unchanged") & (status == "demolished")).sum())
    return counts


def print_trial(name: str, counts: Counter[str]) -> None:
    kinds = "unchanged", "new", "demolished", "rows added"
    shares = (f"{k} {counts[f'right {k}'] / max(counts[k], 1):.0%} of {counts[k]}" for k in kinds)
    wrong = f"wrongly demolished {counts['wrongly demolished']}, lost {counts['lost']}"
    print(f"  {name:12}{', '.join(shares)}; {wrong}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds levir/ and towns/")
    parser.add_argument("--model", help="a model from `landtrace train change`")
    parser.add_argument("--buildings", default="buildings", help="another building model")
    parser.add_argument("--split", default="val", choices=("val", "train"))
    parser.add_argument("--only", choices=("levir", "update"))
    arguments = parser.parse_args()
    if arguments.only != "update":
        for model in filter(None, (arguments.buildings, arguments.model)):
            levir(arguments.data / "levir" / arguments.split, model)
    for offset in (0, 3) if arguments.only != "levir" else ():
        print(f"update, with the layer offset by {offset} m: the share that is right")
        total: Counter[str] = Counter()
        for name in TOWNS:
            counts = update_trial(arguments.data / "towns" / name, offset, arguments.buildings)
            print_trial(name, counts)
            total.update(counts)
        print_trial("all", total)


if __name__ == "__main__":
    main()
