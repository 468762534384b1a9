"""On a whole real node, `doctor` says of each plant what the table does, and nothing else."""

import gzip
import json
import subprocess
import sys

import pytest

from tests.e2e.node.doctor.judging import mistakes
from tests.e2e.node.doctor.objects import CANARY
from tests.e2e.node.doctor.table import LOOKS
from tests.e2e.node.real_node import NAME, require_means
from tests.e2e.rig import Cluster, require_jail
from tests.support import CHECKOUT, cli_json

pytestmark = [pytest.mark.timeout(1800), pytest.mark.parametrize(("phase", "view"), LOOKS)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The node has a jail of its own, since other tests use this one's ports and directories."""
    require_jail()
    require_means()
    path = tmp_path_factory.mktemp("doctor")
    story = sys.executable, "-m", "tests.e2e.node.doctor.story", path
    subprocess.run([CHECKOUT / "scripts/jail.sh", "--node", *story], cwd=CHECKOUT, check=True)
    return path


@pytest.fixture
def live(directory, phase, view):
    """The exit status and the report."""
    result = json.loads((directory / f"{phase}.{view}.result").read_text())
    assert result["stdout"], result["stderr"]
    return result["status"], json.loads(result["stdout"])


@pytest.fixture
def evidence(directory, phase, view):
    return directory / f"{phase}.{view}.json.gz"


def test_each_plant_gets_its_finding(live, evidence, phase, view):
    found = list(mistakes(phase, view, *live))
    assert not found, "\n".join([f"The evidence is in {evidence}.", *found])


def test_saved_evidence_gives_the_same_report(live, evidence):
    assert cli_json("doctor", "--load", evidence) == live


def test_saved_evidence_has_no_secret(evidence):
    text = gzip.decompress(evidence.read_bytes()).decode()
    secrets = CANARY, Cluster.token("admin"), Cluster.token(f"system:node:{NAME}")
    assert [each for each in secrets if each in text] == []
