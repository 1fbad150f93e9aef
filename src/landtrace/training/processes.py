"""How a run ends that is interrupted, or that fails in one of its processes."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import lightning
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from landtrace.errors import InputError

_INPUT_ERROR = f"\n{InputError.__module__}.{InputError.__name__}: "


@contextmanager
def ending_as_one(trainer: lightning.Trainer) -> Iterator[None]:
    """Inside it, a trainer fails as a single process would, and leaves none of its own running."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:  # what Lightning makes of Ctrl-C, which it ignores from then on
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
    except ProcessRaisedException as error:  # It brings only the text of the traceback.
        _, found, message = str(error).rpartition(_INPUT_ERROR)
        if not found:
            raise
        raise InputError(message.strip()) from None
    except ProcessExitedException as error:
        fix = (
            "If the memory ran out, run the same command with a lower --memory or fewer --devices"
            if error.signal_name
            else 'A script must call `train` under `if __name__ == "__main__":`'
        )
        raise InputError(f"Training stopped, as its {error}. {fix}.") from error
    finally:
        for process in getattr(trainer.strategy.launcher, "procs", ()):
            process.kill()
            process.join()
