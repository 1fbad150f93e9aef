"""The block plan, its execution and resume."""
