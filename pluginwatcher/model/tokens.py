"""Makes the tokens that a CSIDriver's tokenRequests ask for.

They have the form and the claims of a service account's token, but nothing has signed them.
"""

import base64
import json
import os
import time
from collections.abc import Iterable

from pluginwatcher.model.volumes import Consumer

_LIFETIME = 3600
_ISSUER = "https://kubernetes.default.svc"


def tokens_for(pod: Consumer, audiences: Iterable[str]) -> str:
    now = int(time.time())
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now + _LIFETIME))
    tokens = {a: {"token": _token(pod, a, now), "expirationTimestamp": expiry} for a in audiences}
    return json.dumps(tokens, separators=(",", ":"))


def _token(pod: Consumer, audience: str, now: int) -> str:
    claims = {
        "aud": [audience or _ISSUER],
        "exp": now + _LIFETIME,
        "iat": now,
        "iss": _ISSUER,
        "kubernetes.io": {
            "namespace": pod.namespace,
            "pod": {"name": pod.name, "uid": pod.uid},
            "serviceaccount": {"name": pod.service_account},
        },
        "sub": f"system:serviceaccount:{pod.namespace}:{pod.service_account}",
    }
    parts = b'{"alg":"RS256","typ":"JWT"}', json.dumps(claims).encode(), os.urandom(32)
    return ".".join(base64.urlsafe_b64encode(each).decode().rstrip("=") for each in parts)
