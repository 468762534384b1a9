"""The real kubectl and API server read each spelling as the table for our own reader says."""

import json
import re
import subprocess
from functools import reduce

from tests.spellings import REFUSED, SPELLINGS


def step(value, key):
    return value.get(key) if isinstance(value, dict) else value and value[key]


def test_kubectl_and_the_server_agree_with_the_table(cluster, tmp_path):
    def apply(numbers, output):
        words = ["--kubeconfig", cluster.kubeconfig(), "--cache-dir=cache", f"--output={output}"]
        words += [f"--filename={each}.yaml" for each in numbers]
        command = ["kubectl", "apply", "--dry-run=server", *words]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    for number, (_, text, _, _) in enumerate(SPELLINGS):
        (tmp_path / f"{number}.yaml").write_text(text.replace("name: a", f"name: n{number}", 1))
    # kubectl goes on after an error, but prints JSON only if there was none.
    first = apply(range(len(SPELLINGS)), "name")
    taken = {*re.findall(r"/n(\d+)$", first.stdout, re.MULTILINE)}
    taken -= {*re.findall(r"(\d+)\.yaml", first.stderr)}
    objects = {e["metadata"]["name"]: e for e in json.loads(apply(taken, "json").stdout)["items"]}
    differences = []
    for number, (spelling, _, path, meaning) in enumerate(SPELLINGS):
        found = objects.get(f"n{number}")
        seen = reduce(step, path, found) if found else REFUSED
        if seen != meaning:
            differences.append(f"{number}.yaml, {spelling!r}, is {seen!r} and not {meaning!r}")
    assert not differences, "\n".join([*differences, first.stderr])
