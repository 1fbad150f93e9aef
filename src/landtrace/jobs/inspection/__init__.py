"""What `inspect` finds out about each kind of input."""
