"""The sockets of the fake plugin."""

import pytest


@pytest.mark.parametrize(
    "settings", [{"endpoint": "notes"}, {"file": "../notes", "faults": "link-first"}], ids=str
)
def test_a_fake_does_not_replace_a_file(root, fake, settings):
    (root / "plugins_registry").mkdir()
    (root / "notes").write_text("data")
    with pytest.raises(FileExistsError, match="is not a socket"):
        fake("csi", **settings)
    assert (root / "notes").read_text() == "data"
