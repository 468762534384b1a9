"""What is made of the things that can be seen at a volume's target."""

import pytest

from pluginwatcher.model.volume_sights import Sight, lost, not_mounted


@pytest.mark.parametrize(
    ("sight", "severities", "words"),
    [
        (Sight(mounts=1, mounted_in="driver"), None, ""),
        (Sight(link="/data"), None, ""),
        (Sight(has_files=True), None, ""),
        (Sight(mounts=1, is_bare_staging=True, has_files=True), None, ""),
        (Sight(), ("error", "info"), "only an empty directory"),
        (Sight(mounts=1, is_bare_staging=True), ("error", "info"), "empty staging directory"),
        (Sight(mounted_in="driver"), ("error", "error"), "only in the container driver"),
        (Sight(mounted_in="driver", exists=False), ("error", "error"), "only in the container"),
        (Sight(exists=False), ("error", "error"), "has no target"),
        (Sight(exists=False, link="/data"), ("error", "error"), "a link to /data"),
        (Sight(mounts=1, error="Not a directory"), ("error", "error"), "Not a directory"),
    ],
)
def test_a_target_just_after_publishing(sight, severities, words):
    strict, lenient = (not_mounted(sight, "d", "so", needs_more=each) for each in (True, False))
    assert (strict and (strict.severity, lenient.severity)) == severities
    assert words in (strict.message if strict else "")


@pytest.mark.parametrize(
    ("sight", "text", "had_files", "words"),
    [
        (Sight(has_files=True, text="a"), "a", False, None),
        (Sight(has_files=True), None, True, None),
        (Sight(), None, False, None),
        (Sight(has_files=True), "a", True, "is gone"),
        (Sight(has_files=True, text=""), "a", False, "is gone"),
        (Sight(is_bare_staging=True), "a", False, "an empty staging directory"),
        (Sight(), None, True, "which had files, is empty"),
        (Sight(exists=False), None, False, "its target is gone"),
        (Sight(error="Transport endpoint is not connected"), None, False, "is not connected"),
    ],
)
def test_a_target_later_on(sight, text, had_files, words):
    found = lost(sight, "d", "later", text, had_files)
    assert words in found.message if words else found is None
