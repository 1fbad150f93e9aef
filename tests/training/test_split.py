import numpy as np
import pytest

from landtrace.training.split import hold_out


@pytest.mark.parametrize("seed", range(20))
def test_most_of_every_class_stays_in_training(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 1000, (40, 6)) * (
        random.random((40, 6)) < [1, 1, 0.5, 0.1, 0.03, 0]
    )
    held = counts[sorted(hold_out(counts, 0.15, seed))]
    assert (held.sum(axis=0) <= counts.sum(axis=0) / 2).all()
    assert 0.12 < held.sum() / counts.sum() < 0.18
    assert held.sum(axis=0)[:3].all()


def test_the_only_piece_of_a_class_is_never_held_out():
    assert hold_out(np.array([[9, 0], [0, 9]]), 0.15, 0) == set()
    assert hold_out(np.array([[9, 1], [30, 0]]), 0.15, 0) == {1}
