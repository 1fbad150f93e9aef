"""Grids, and rasters read window by window onto them."""
