"""A CSI driver that reads its Node in NodeGetInfo, and fails the call in the server's words."""

import json
import os
import ssl
from http.client import HTTPSConnection
from pathlib import Path

import driver

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def read_node(call):
    if call != "NodeGetInfo":
        return
    host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
    trust = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    server = HTTPSConnection(host, int(port), context=trust)
    token = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}"}
    server.request("GET", f"/api/v1/nodes/{os.environ['NODE_NAME']}", headers=token)
    if (reply := server.getresponse()).status != 200:
        raise RuntimeError(f"failed to get node: {json.load(reply)['message']}")


def main():
    driver.main(read_node)
