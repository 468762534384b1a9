"""The error for an image that cannot be used, and the limits on an image's size."""

MAX_BYTES = 16 * 2**30
MAX_ENTRIES = 500_000


class ImageError(Exception):
    """What is wrong with an archive. The message is shown after "cannot use the image NAME:"."""


def require_size_within_limit(size: int) -> None:
    if size > MAX_BYTES:
        raise ImageError(f"it unpacks to more than the limit of {MAX_BYTES / 2**30:g} GiB")


def require_count_within_limit(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise ImageError(f"it has more than the limit of {MAX_ENTRIES:,} files")
