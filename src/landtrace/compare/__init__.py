"""What changed: between two dates, and between an image and an older footprint layer."""
