"""`python -m landtrace` is the `landtrace` command."""

from landtrace.cli import main

if __name__ == "__main__":
    main()
