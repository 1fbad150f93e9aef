"""The `landtrace` command: arguments in, a call of the Python function, a result out."""

import gc
import io
import os
import signal
import sys


def main() -> None:
    """Run the command line and exit with its status."""
    from landtrace.cli.app import run

    # A polite kill ends the job as Ctrl-C does, with its locks and partial files cleared away.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Jobs run threads of their own. OpenBLAS would add one for each core, and spin them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage: searching them often, and again at exit, is waste.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
