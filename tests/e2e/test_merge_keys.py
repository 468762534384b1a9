"""The real kubectl reads merge keys as the table for our own reader says."""

import json
import os
import subprocess

import pytest

from tests.manifests import CONFIG_MAP, MERGES


@pytest.mark.parametrize("data", MERGES)
def test_kubectl_agrees_with_the_table(data):
    printed = subprocess.check_output(
        ["kubectl", "label", "--local", "--filename=-", "--output=json", "a=b"],
        input=CONFIG_MAP + data,
        text=True,
        env=os.environ | {"KUBECONFIG": os.devnull},
    )
    assert json.loads(printed)["data"] == MERGES[data]
