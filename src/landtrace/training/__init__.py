"""Sampling, augmentation, losses, fitting and export."""
