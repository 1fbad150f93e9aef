"""The errors that landtrace raises on purpose."""


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the fix; the command exits with 2."""


class OutsideAreaError(InputError):
    """An area that the user gave misses a raster, which is no fault in one tile of many."""
