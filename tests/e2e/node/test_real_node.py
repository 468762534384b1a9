"""Each row of the table is true of a whole real node."""

import json
import subprocess
import sys

import pytest

from tests.e2e.node.evidence import Evidence, unmet
from tests.e2e.node.real_node import require_means
from tests.e2e.node.table import ROWS
from tests.e2e.rig import require_jail
from tests.support import CHECKOUT


@pytest.fixture(scope="module")
def result_of(chosen):
    """The node has a jail of its own, since other tests use this one's ports and directories."""
    require_jail()
    require_means()
    jail = CHECKOUT / "scripts/jail.sh", "--node"
    command = [*jail, sys.executable, "-m", "tests.e2e.node", *(each["name"] for each in chosen)]
    results = {}

    def await_result(name):
        while name not in results:
            line = node.stdout.readline()
            assert line, "the node has ended: see the output of the first test that failed"
            result = json.loads(line)
            results[result["row"]] = result
        return results[name]

    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE) as node:
        yield await_result
        node.kill()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ROWS)
def test_the_node_does_what_the_row_says(result_of, name):
    result = result_of(name)
    assert "error" not in result, result["error"]
    seen = Evidence(**result["evidence"])
    assert not unmet(ROWS[name], seen), seen.text
