"""Small maps for the tests of scoring."""

import numpy as np
import shapely

import landtrace
from tests.rasters import NORTH, WEST


def evaluate(prediction, truth, **options):
    return landtrace.evaluate(prediction, truth, quiet=True, **options)


def patches(codes, seed=0, shape=(96, 128), side=16):
    """Squares of the codes, at random."""
    coarse = np.random.default_rng(seed).choice(codes, (shape[0] // side, shape[1] // side))
    return coarse.repeat(side, 0).repeat(side, 1).astype(np.min_scalar_type(max(codes)))


def spoiled(values, codes, seed=1):
    """The map shifted a little, with some squares of other codes."""
    wrong = patches([0, 0, 0, 1], seed, values.shape, 8) == 1
    others = patches(codes, seed + 1, values.shape, 8)
    return np.where(wrong, others, np.roll(values, (2, 5), (0, 1)))


def painted(codes, classes):
    """Codes as their classes' RGB colours; any other code is black."""
    table = np.zeros((256, 3), np.uint8)
    for each in classes:
        table[each.code] = list(bytes.fromhex(each.color[1:]))
    return table[codes]


def box(east, south, width=10, height=10):
    """A rectangle so many metres from the corner of the test rasters."""
    return shapely.box(WEST + east, NORTH - south - height, WEST + east + width, NORTH - south)
