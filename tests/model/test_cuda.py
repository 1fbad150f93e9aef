"""The GPU back end's logic, run on the CPU."""

import numpy as np
import pytest
import torch

from landtrace.errors import InputError
from landtrace.model.backends import Runtime, load
from landtrace.model.cuda import TorchBackend
from landtrace.model.folder import open_model
from tests.rasters import texture

BATCH = {"image": np.stack([texture(64, seed=seed) for seed in range(3)])}


@pytest.fixture(scope="module")
def model():
    return open_model("buildings")


@pytest.fixture(scope="module")
def expected(model):
    backend = load(model, Runtime("cpu", "float32"), 1, 1)
    return np.concatenate([backend({"image": each[None]}) for each in BATCH["image"]]).astype(int)


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1), (True, 5)])
def test_a_batch_agrees_with_openvino(model, expected, half, tolerance):
    assert np.abs(TorchBackend(model, "cpu", half)(BATCH) - expected).max() <= tolerance


def test_a_batch_too_large_for_the_device_is_run_in_parts(model, expected):
    def refuse_batches(_, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError

    backend = TorchBackend(model, "cpu", half=False)
    backend._network.register_forward_pre_hook(refuse_batches)
    assert np.abs(backend(BATCH) - expected).max() <= 1


def test_overflow_in_half_precision_is_run_again_in_full(model, expected):
    backend = TorchBackend(model, "cpu", half=True)
    backend._network.register_forward_hook(
        lambda _, __, result: result * torch.nan if result.dtype == torch.float16 else result
    )
    assert np.abs(backend(BATCH) - expected).max() <= 1


def test_a_gpu_that_is_not_there_is_refused(model):
    with pytest.raises(InputError, match=r"cuda:99 is not here.*--device cpu"):
        TorchBackend(model, "cuda:99", half=True)
