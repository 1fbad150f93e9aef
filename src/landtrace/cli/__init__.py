"""The `landtrace` command: arguments in, a call of the Python function, a result out."""

import gc
import signal
import sys


def main() -> None:
    """Run the command line and exit with its status."""
    from landtrace.cli.app import run

    # A polite kill ends the job as Ctrl-C does, with its locks and partial files cleared away.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make many objects and no garbage: searching them often, and again at exit, is waste.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
