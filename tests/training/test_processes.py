import os
import signal
import threading
from types import SimpleNamespace

import pytest
import torch.multiprocessing

from landtrace.errors import InputError
from landtrace.training.processes import ending_as_one


def refuse(_):
    raise InputError("The loss is no longer a number.")


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def stay(_):
    threading.Event().wait()


def launch(work):
    context = torch.multiprocessing.start_processes(work, join=False, start_method="fork")
    launcher = SimpleNamespace(procs=context.processes)
    return context, SimpleNamespace(strategy=SimpleNamespace(launcher=launcher))


@pytest.mark.parametrize(
    ("work", "message"), [(refuse, r"^The loss is no longer a number\.$"), (die, "SIGKILL.*memory")]
)
def test_another_process_s_failure_is_one_message(work, message):
    context, trainer = launch(work)
    with pytest.raises(InputError, match=message), ending_as_one(trainer):
        context.join()


def test_an_interrupt_ends_the_other_processes_and_can_come_again():
    context, trainer = launch(stay)
    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), ending_as_one(trainer):
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # as Lightning does
        raise SystemExit(1)
    assert not context.processes[0].is_alive()
    assert signal.getsignal(signal.SIGINT) == before
