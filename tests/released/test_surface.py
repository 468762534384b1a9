"""Every name that has been released is still there. Add to names.json; never take from it."""

import json
from pathlib import Path

import pytest

from tests.released import surface

RELEASED = json.loads(Path(__file__).with_name("names.json").read_text())


@pytest.mark.parametrize(
    "part",
    [pytest.param(p, marks=[pytest.mark.slow] * (p in ("reports", "daemons"))) for p in RELEASED],
)
def test_no_released_name_is_missing(part, root):
    today = getattr(surface, f"of_{part}")(*[root] * (part == "daemons"))
    missing = {
        group: sorted(set(names) - set(today[group])) for group, names in RELEASED[part].items()
    }
    assert {group: names for group, names in missing.items() if names} == {}


def test_check_plugin_takes_every_released_option(check_plugin, fake):
    unused = dict.fromkeys(("csi_endpoint", "env", "node", "node_name", "timeout"))
    usual = {"sidecars": (), "host_paths": False, "skip": (), "strict": False, "registrar": True}
    socket = fake("dra").socket
    assert check_plugin(None, socket=socket, only="registration", settle=0, **unused, **usual).ok
