"""The errors that landtrace raises on purpose."""


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the fix; the command exits with 2."""
