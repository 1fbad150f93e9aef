"""Pixel and object scores."""
