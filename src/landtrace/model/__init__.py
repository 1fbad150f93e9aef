"""The model folder, and the back ends that run it."""
