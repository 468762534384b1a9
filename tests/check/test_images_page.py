"""The commands of docs/images.md, on the image of a small driver."""

import pytest

from tests.e2e.node.layers import python_layer
from tests.images import oci
from tests.manifests import CSI, edited
from tests.support import CHECKOUT
from tests.test_guides import run_page

pytestmark = pytest.mark.slow


def test_the_page_shows_what_its_commands_print(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    name = "- --drivername=disk.example.com"
    (tmp_path / "node.yaml").write_text(edited(CSI, name, f"{name}\n            - --state-dir=/s"))
    image = oci(python_layer(), compression="plain", Entrypoint=["/bin/driver"])
    (tmp_path / "driver.tar").write_bytes(image)
    assert run_page((CHECKOUT / "docs/images.md").read_text(), tmp_path)
