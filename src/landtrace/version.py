"""The version, for the package, its metadata and its outputs."""

__version__ = "0.1.0"
