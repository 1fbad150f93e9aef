"""Learn change from single-date building labels, to set beside comparing two building maps.

    python benchmarks/single_dates.py ../shared/data MODEL [--steps 1000]
    python benchmarks/change_accuracy.py ../shared/data --only levir --model MODEL

AFTER is a labelled tile. BEFORE is the same tile with patches of another pasted in, so ground
changes as well as buildings; each of AFTER's buildings is kept whole or replaced whole. Change is
where only one of the two has a building.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

import landtrace

SIDE = 448


def read(image: Path) -> tuple[np.ndarray, np.ndarray]:
    label = next((image.parents[1] / "label").glob(f"{image.stem}.*"))
    picture, mask = (cv2.resize(cv2.imread(path), (SIDE, SIDE)) for path in (image, label))
    return picture, mask[..., 0] > 127


def whole(patches: np.ndarray, buildings: np.ndarray) -> np.ndarray:
    """The patches, taking in each building that they mostly cover and leaving out the others."""
    labels = cv2.connectedComponents(cv2.dilate(buildings.view(np.uint8), np.ones((7, 7))))[1]
    covered = np.bincount(labels.ravel(), patches.ravel()) > np.bincount(labels.ravel()) / 2
    return np.where(labels > 0, covered[labels], patches)


def write_pairs(tiles: list[Path], folder: Path, random: np.random.Generator) -> None:
    for part in ("A", "B", "label"):
        (folder / part).mkdir(parents=True)
    for tile in tiles:
        (after, now), (other, others) = read(tile), read(tiles[random.integers(len(tiles))])
        field = cv2.resize(random.normal(size=(5, 5)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        pasted = whole(field > random.normal(), now | others)
        share = cv2.GaussianBlur(pasted.astype(np.float32), (0, 0), 1.5)
        before = cv2.blendLinear(other, after, share, 1 - share)
        changed = np.uint8(255) * (pasted & (now != others))
        for part, values in {"A": before, "B": after, "label": changed}.items():
            cv2.imwrite(folder / part / f"{tile.stem}.png", values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds buildings/")
    parser.add_argument("model", type=Path, help="the model folder to write")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    tiles = sorted((given.data / "buildings" / "train" / "image").iterdir())
    with tempfile.TemporaryDirectory() as pairs:
        write_pairs(tiles, Path(pairs), np.random.default_rng(0))
        fitting = {"start_from": "buildings", "steps": given.steps, "threads": given.threads}
        landtrace.train("change", pairs, given.model, pixel_size=0.35, batch=4, **fitting)


if __name__ == "__main__":
    main()
