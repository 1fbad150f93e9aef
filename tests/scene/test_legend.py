import numpy as np
import pytest

from landtrace.scene.legend import UNLABELLED, Legend


@pytest.mark.parametrize(("low", "high"), [(0, 256), (0, 257), (-1, 200)])
@pytest.mark.parametrize("shape", [(5,), (40, 50, 1)])
def test_any_keys_get_their_classes(low, high, shape):
    index = {-1: 0, 0: 1, 7: 2, 255: 3, 256: 4}
    keys = np.random.default_rng(0).choice([low, 0, 7, 9, high - 1], shape).astype(np.int32)
    expected = np.vectorize(lambda key: index.get(key, UNLABELLED))(keys)
    assert np.array_equal(Legend([], index).apply(keys), expected)
