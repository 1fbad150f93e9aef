"""How right the bundled model is, and what training reaches in a budget.

    python benchmarks/accuracy.py bundled
    python benchmarks/accuracy.py landcover --minutes 10 [--only height image learned]
    python benchmarks/accuracy.py gid --minutes 3
    python benchmarks/accuracy.py equal-time --minutes 20

Every score is of whole predictions, through the public functions. Trained models are kept in
`--folder`, and are not trained again.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import rasterio
from height_accuracy import put_on_a_slope

import landtrace
from landtrace.model.folder import open_model

QUIET = {"quiet": True, "overwrite": True}
LEFT_OUT = {"nairobi": "sheets", "brazil": "sheets", "atlanta": "pan_uint16.tif"}
# The parts of a photograph from orbit that show nothing else.
SEA_AND_CLOUD = np.s_[:250, :330], np.s_[430:, 650:900], np.s_[250:400, 860:]


def tiles_iou(data, folder, model, pixel_size=0.3):
    val = data / "buildings" / "val"
    landtrace.buildings(val / "image", folder / "val", model=model, pixel_size=pixel_size, **QUIET)
    return landtrace.evaluate(folder / "val", val / "label", quiet=True).iou


def bundled(arguments):
    data, folder, model = arguments.data, arguments.folder, arguments.model
    for size in (0.3, 0.4, 0.5):
        print(f"| `buildings/val` taken as {size} m | {tiles_iou(data, folder, model, size):.3f} |")
    for name, imagery in LEFT_OUT.items():
        town = data / "towns" / name
        landtrace.buildings(town / imagery, folder / "town.tif", model=model, **QUIET)
        found = landtrace.evaluate(folder / "town.tif", town / "footprints.geojson", quiet=True)
        print(f"| {name} | {found.iou:.3f} |")
    photo = data / "odd" / "389225main_sw_1965_1024.jpg"
    landtrace.buildings(photo, folder / "sea.tif", model=model, pixel_size=0.3, **QUIET)
    with rasterio.open(folder / "sea.tif") as mapped:
        sea = np.concatenate([mapped.read(1)[part].ravel() for part in SEA_AND_CLOUD])
    print(f"| sea and cloud, taken for roofs | {sea.mean():.1%} |")


def trained(arguments, name, task, data, **settings):
    model = arguments.folder / f"{name}-{arguments.minutes:g}min"
    if not model.exists():
        landtrace.train(task, data, model, minutes=arguments.minutes, **settings)
    return model


def landcover(arguments):
    """Potsdam: mIoU over the five classes other than clutter, with no eroded borders."""
    potsdam, folder = arguments.data / "potsdam", arguments.folder
    for split in ("train", "val"):
        (folder / "no-height" / split).mkdir(parents=True, exist_ok=True)
        for kind in ("image", "label"):
            if not (link := folder / "no-height" / split / kind).exists():
                link.symlink_to((potsdam / split / kind).resolve())
    (folder / "dsm").mkdir(exist_ok=True)
    for ndsm in (potsdam / "val" / "ndsm").iterdir():
        put_on_a_slope(ndsm, folder / "dsm" / ndsm.name)
    heights = {"ndsm": potsdam / "val" / "ndsm", "dsm": folder / "dsm", None: None}
    trainings = {
        "height": (potsdam, {}, heights),
        "image": (folder / "no-height", {}, [None]),
        "learned": (potsdam, {"learn_height": True}, ["ndsm", None]),
    }
    for name in arguments.only:
        data, options, kinds = trainings[name]
        model = trained(arguments, f"potsdam-{name}", "landcover", data, options=options)
        for kind in kinds:
            given, out = {kind: heights[kind]} if kind else {}, folder / "cover.tif"
            landtrace.landcover(potsdam / "val" / "image", out, model=model, **given, **QUIET)
            found = landtrace.evaluate(out, potsdam / "val" / "label", quiet=True)
            ious = [each.iou for each in found.classes if 1 <= each.code <= 5]
            print(f"| {name} | {kind or 'no height'} | {sum(ious) / 5:.3f} |", flush=True)


def gid(arguments):
    """`compact` beside EUSA with a ResNet-18: mIoU over all six classes."""
    crops, out = arguments.data / "gid", arguments.folder / "gid"
    for arch, options in {"compact": {}, "eusa": {"depth": 18}}.items():
        settings = {"arch": arch, "options": options, "pixel_size": 4, "numerics": "float"}
        model = trained(arguments, f"gid-{arch}", "landcover", crops, **settings)
        landtrace.landcover(crops / "val" / "image", out, model=model, pixel_size=4, **QUIET)
        found = landtrace.evaluate(out, crops / "val" / "label", quiet=True)
        steps = open_model(model).card.training["steps"]
        print(f"| {arch} | {steps} | {found.miou:.3f} |", flush=True)


def equal_time(arguments):
    for arch in ("compact", "unet"):
        tiles = arguments.data / "buildings"
        model = trained(arguments, arch, "buildings", tiles, arch=arch, pixel_size=0.3)
        print(f"| {arch} | {tiles_iou(arguments.data, arguments.folder, model):.3f} |", flush=True)


if __name__ == "__main__":
    parts = {"bundled": bundled, "landcover": landcover, "gid": gid, "equal-time": equal_time}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "accuracy")
    parser.add_argument("--model", default="buildings")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--only", nargs="+", default=["height", "image", "learned"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments)
