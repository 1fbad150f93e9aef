"""Score a model's footprints in a town: objects found, overlaps, corners, and how confidence ranks.

    python benchmarks/footprints.py ../shared/data/towns/brazil [--model M] [--sheets odd]
    python benchmarks/footprints.py ../shared/data/towns/brazil --fine-tune 5

A town is a folder with `sheets/` and `footprints.geojson`. `--fine-tune MINUTES` trains from the
model on the even sheets, in order of name, and scores the odd ones. True footprints are cut to the
scored sheets, and those mostly outside them count neither way.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import shapely

import landtrace
from landtrace.scene.features import read_features, repair, reproject
from landtrace.scene.source import open_raster, raster_files
from landtrace.vector.matching import overlaps


def folder_of(sheets, folder):
    folder.mkdir()
    for sheet in sheets:
        shutil.copy(sheet, folder)
    return folder


def ground_of(sheets, crs):
    grids = [open_raster(sheet).grid for sheet in sheets]
    outlines = [reproject(np.array([shapely.Polygon(g.outline())]), g.crs, crs)[0] for g in grids]
    return shapely.union_all(outlines)


def match(truth, found, ground):
    """Which found footprints are right and which count, and how many true ones count."""
    cut = repair(shapely.intersection(truth, ground))
    counts = shapely.area(cut) >= shapely.area(truth) / 2
    a, b, common = overlaps(cut, found)
    paired = common / (shapely.area(cut[a]) + shapely.area(found[b]) - common) >= 0.5
    a, b = a[paired], b[paired]
    right, counted = np.zeros(len(found), bool), np.ones(len(found), bool)
    right[b[counts[a]]] = True
    counted[b[~counts[a]]] = False
    return right, counted | right, int(counts.sum())


def report(layer, town, sheets):
    found = layer.geometries
    truth = repair(read_features(town / "footprints.geojson").to_crs(layer.crs).geometries)
    right, counted, true = match(truth, found, ground_of(sheets, layer.crs))
    a, b = shapely.STRtree(found).query(found, "intersects")
    overlapping = ~shapely.touches(found[a[a < b]], found[b[a < b]])
    corners = shapely.get_num_points(shapely.get_exterior_ring(found)) - 1
    print(f"{town.name}, {len(sheets)} sheets: {true} true footprints, {counted.sum()} found")
    print(
        f"Object F1 {2 * right.sum() / (true + counted.sum()):.3f}, "
        f"precision {right.sum() / max(counted.sum(), 1):.3f}, recall {right.sum() / true:.3f}"
    )
    print(
        f"{overlapping.sum()} overlapping pairs, {(~shapely.is_valid(found)).sum()} invalid, "
        f"median of {np.median(corners):.0f} corners"
    )
    confidence, right = layer.table["confidence"].to_numpy()[counted], right[counted]
    print("\n| Tenth by confidence | From | To | Precision |\n|---|---|---|---|")
    for number, rows in enumerate(np.array_split(np.argsort(confidence, kind="stable"), 10), 1):
        if len(rows):
            low, high = confidence[rows[[0, -1]]]
            print(f"| {number} | {low:.2f} | {high:.2f} | {right[rows].mean():.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("town", type=Path)
    parser.add_argument("--model", default="buildings")
    parser.add_argument("--sheets", choices=["all", "even", "odd"], default="all")
    parser.add_argument("--fine-tune", type=float, metavar="MINUTES")
    arguments = parser.parse_args()
    town, model = arguments.town, arguments.model
    every = sorted(raster_files(town / "sheets"))
    choices = {"all": every, "even": every[::2], "odd": every[1::2]}
    sheets = choices["odd" if arguments.fine_tune else arguments.sheets]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.fine_tune:
            data, labels = (
                folder_of(choices["even"], scratch / "train"),
                town / "footprints.geojson",
            )
            options = {"labels": labels, "start_from": model, "minutes": arguments.fine_tune}
            model = scratch / "model"
            landtrace.train("buildings", data, model, **options)
        output = scratch / "found.gpkg"
        landtrace.buildings(folder_of(sheets, scratch / "scored"), output, model=model, quiet=True)
        report(read_features(output), town, sheets)


if __name__ == "__main__":
    main()
