import subprocess
import sys

import pytest

from landtrace.errors import InputError
from landtrace.model.folder import open_model
from landtrace.nets import build
from landtrace.nets.stored import ports_of
from landtrace.training.hardware import batch_memory_mb, choose_device
from tests.models import tiny_model

HALF_OF_A_BATCH = """
import sys, torch
from landtrace.training.hardware import SharedBatchNorm
rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)
whole = (5 + torch.randn(4, 3, 6, 6)).requires_grad_()
weights = torch.randn(4, 3, 6, 6)
plain, shared = torch.nn.BatchNorm2d(3), torch.nn.BatchNorm2d(3)
expected = plain(whole)
(expected * weights).sum().backward()
half = whole[rank::2].detach().requires_grad_()
with SharedBatchNorm():
    found = shared(half)
(found * weights[rank::2]).sum().backward()
torch.testing.assert_close(found, expected[rank::2])
torch.testing.assert_close(half.grad, whole.grad[rank::2])
torch.testing.assert_close(shared.state_dict(), plain.state_dict())
torch.distributed.destroy_process_group()
"""


def test_two_processes_normalise_as_one_would(tmp_path):
    meeting = (tmp_path / "meeting").as_uri()
    processes = [
        subprocess.Popen([sys.executable, "-c", HALF_OF_A_BATCH, rank, meeting]) for rank in "01"
    ]
    assert [process.wait(300) for process in processes] == [0, 0]


def test_each_process_needs_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert choose_device("cuda", 2).type == "cuda"
    assert choose_device("cpu", 3).type == "cpu"
    for name, processes, message in (
        ("cuda", 3, "most 2"),
        ("cuda:1", 2, "most 1"),
        ("cuda:2", 1, "not here"),
    ):
        with pytest.raises(InputError, match=message):
            choose_device(name, processes)


def test_a_batch_is_cut_into_equal_parts_that_fit(tmp_path):
    card = open_model(tiny_model(tmp_path)).card
    network = build("compact", ports_of(card))
    needs = batch_memory_mb(network, card, 16)
    assert list(needs) == [2, 4, 8, 16]
    assert needs[2] < needs[4] < 150 < needs[16]
