"""Aerial and satellite imagery in; map layers out."""
