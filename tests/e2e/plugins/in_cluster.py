"""Makes sure that it is the pod that the server knows, sends some requests, and runs a program.

Its arguments are what its token must be bound to, a JSON list of requests, each with the status to
expect, and then the program.
"""

import json
import os
import ssl
import sys
import urllib.error
import urllib.request
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def send(method, path, body=None):
    headers = {
        "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
        "Content-Type": f"application/{'merge-patch+json' if method == 'PATCH' else 'json'}",
    }
    path = path.format(pod=os.environ["POD_NAME"])
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(f"https://127.0.0.1{path}", data, headers, method=method)
    try:
        context = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        answer = urllib.request.urlopen(request, context=context)
    except urllib.error.HTTPError as error:
        answer = error
    return answer.status, json.load(answer)


_, review = send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"metadata": {}})
claims = {k.split("/")[1]: v[0] for k, v in review["status"]["userInfo"]["extra"].items()}
assert claims["node-name"] == os.environ["NODE_NAME"], claims
if sys.argv[1] == "pod":
    _, pod = send("GET", f"/api/v1/namespaces/gpus/pods/{os.environ['POD_NAME']}")
    assert pod["metadata"]["uid"] == claims["pod-uid"] == os.environ["POD_UID"], pod
    assert pod["metadata"]["ownerReferences"][0]["name"] == "gpu-dra", pod
    assert pod["status"]["phase"] == "Running", pod

for expected, *request in json.loads(sys.argv[2]):
    status, answer = send(*request)
    assert status == expected, answer.get("message", answer)
os.execv(sys.argv[3], sys.argv[3:])
