import cv2
import numpy as np
import pytest
import shapely

from landtrace.vector.cracks import trace_cracks
from landtrace.vector.ragged import components, to_polygons


def random_labels(seed):
    kinds = np.pad(np.random.default_rng(seed).choice(3, (20, 27), p=[0.2, 0.6, 0.2]), 1)
    count, first = cv2.connectedComponents((kinds == 1).view(np.uint8), connectivity=4)
    second = cv2.connectedComponents((kinds == 2).view(np.uint8), connectivity=4)[1]
    return np.where(second, second + count - 1, first)


@pytest.mark.parametrize("seed", range(8))
def test_rings_are_valid_polygons_of_exactly_their_cells(seed):
    labels = random_labels(seed)
    cracks = trace_cracks(labels)
    polygons = to_polygons(cracks.points(0.5 - 0.5j), cracks.rings, cracks.label - 1, labels.max())
    assert shapely.is_valid(polygons).all()
    assert shapely.area(polygons).tolist() == np.bincount(labels.ravel())[1:].tolist()
    rows, columns = np.nonzero(labels)
    assert shapely.contains_xy(polygons[labels[rows, columns] - 1], columns + 0.5, rows + 0.5).all()


def test_twins_are_the_same_crack_seen_from_the_neighbour():
    cracks = trace_cracks(random_labels(0))
    shared = cracks.beyond > 0
    twins, middles = cracks.twin[shared], cracks.points(0.5)
    assert (cracks.twin[~shared] == -1).all()
    assert (middles[twins] == middles[shared]).all()
    assert (cracks.rings.spread(cracks.label)[twins] == cracks.beyond[shared]).all()


def test_components_follow_long_shuffled_chains():
    nodes = np.random.default_rng(0).permutation(1000).reshape(4, 250)
    root = components(1001, nodes[:, 1:].ravel(), nodes[:, :-1].ravel())
    assert (root[nodes] == nodes.min(axis=1, keepdims=True)).all()
    assert root[1000] == 1000
