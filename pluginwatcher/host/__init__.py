"""Linux: inotify, socket files, /proc and the limits of this machine."""

O_PATH = 0o10000000
"""Python lacks `os.O_PATH` if it was built for an old C library, as many of conda-forge's were."""
