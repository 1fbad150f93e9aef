import numpy as np
import pytest

from landtrace.training.optimisers import norm_momentum


@pytest.mark.parametrize(("steps", "most"), [(900, 0.11), (80_000, 0.1)])
def test_batch_norm_does_not_rest_on_the_last_ten_batches(steps, most):
    momenta = np.array([norm_momentum(step, step / steps) for step in range(steps)])
    assert momenta[: steps * 9 // 10] == pytest.approx(0.1)
    assert 0.09 < 1 - np.prod(1 - momenta[-10:]) < most
