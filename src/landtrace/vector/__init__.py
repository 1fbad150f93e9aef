"""Polygons: tracing, squaring, matching and writing."""
