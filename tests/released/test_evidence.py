"""Evidence that a release has saved still opens, whole. No file in evidence/ is ever changed."""

import gzip
import json
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from pluginwatcher.cli.diagnosis import report_saved
from pluginwatcher.doctor import saving
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.encoding import encode
from tests.support import rules_in

KEPT = Path(__file__).with_name("evidence")


@pytest.mark.parametrize("name", ["1-node.json.gz", "1-cluster.json.gz"])
def test_a_saved_file_is_read_whole_and_judged(name, capfd):
    stored = json.loads(gzip.decompress((KEPT / name).read_bytes()))
    assert encode(saving.load(KEPT / name)) == stored["evidence"]
    assert report_saved(KEPT / name, (), "json", strict=False) == 1
    assert {"crash-looping", "mount-failing"} <= rules_in(json.loads(capfd.readouterr().out))


def shape(hint, path=""):
    """The path of each field, with its default, for which a file leaves it out."""
    for each in get_args(hint):
        yield from shape(each, path)
    for each in fields(hint) if is_dataclass(hint) else ():
        default = "" if each.default is MISSING else f" = {json.dumps(encode(each.default))}"
        yield f"{path}{each.name}{default}"
        yield from shape(get_type_hints(hint)[each.name], f"{path}{each.name}.")


def test_the_fields_change_only_with_the_version():
    assert sorted(shape(Evidence)) == (KEPT / f"{saving.VERSION}.txt").read_text().splitlines()
