"""The volumes whose files the kubelet writes: configMap, secret, downwardAPI and projected."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalids,
    Validator,
    at_most_one,
    exactly_one,
    forbidden,
    in_range,
    is_empty,
    only_in,
    required,
    unique,
)
from pluginwatcher.lint.validation.names import Form
from pluginwatcher.lint.validation.paths import FILE_IN_VOLUME, file_mode
from pluginwatcher.lint.validation.pod.env import downward_api_file
from pluginwatcher.lint.validation.selectors import label_selector
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.validation import is_subdomain

_SIGNER = Form(
    "the name of a signer",
    "a domain of two parts or more, a / and a name, as in example.com/signer",
    lambda text: (
        text.count("/") == 1
        and "." in text.split("/")[0]
        and all(map(is_subdomain, text.split("/")))
    ),
)
_CERTIFICATE_PATHS = ("credentialBundlePath", "keyPath", "certificateChainPath")


def _keys(source: Field, name: str = "name") -> Invalids:
    yield from required(source[name])
    for item in source["items"].items():
        yield from required(item["key"])
    yield from _files(source)


def _downward_api(source: Field) -> Invalids:
    for item in source["items"].items():
        yield from downward_api_file(item)
    yield from _files(source)


def _files(source: Field) -> Invalids:
    yield from file_mode(source["defaultMode"])
    for item in source["items"].items():
        yield from FILE_IN_VOLUME.required(item["path"])
        yield from file_mode(item["mode"])


def _projected(volume: Field) -> Invalids:
    yield from file_mode(volume["defaultMode"])
    paths = []
    for source in volume["sources"].items():
        yield from at_most_one(source, "configMap", "secret", "downwardAPI", "serviceAccountToken")
        for key, check in (("configMap", _keys), ("secret", _keys), ("downwardAPI", _downward_api)):
            if source[key]:
                yield from check(source[key])
                paths += [item["path"] for item in source[key]["items"].items()]
        if token := source["serviceAccountToken"]:
            yield from FILE_IN_VOLUME.required(token["path"])
            yield from in_range(token["expirationSeconds"], 600, 2**32)
        if bundle := source["clusterTrustBundle"]:
            yield from only_in(gates.CLUSTER_TRUST_BUNDLE_PROJECTION, _trust_bundle(bundle))
        if certificate := source["podCertificate"]:
            yield from only_in(gates.POD_CERTIFICATE_REQUEST, _certificate(certificate))
    yield from unique(paths)


def _trust_bundle(source: Field) -> Invalids:
    yield from exactly_one(source, "name", "signerName")
    yield from _SIGNER(source["signerName"])
    yield from FILE_IN_VOLUME.required(source["path"])
    yield from label_selector(source["labelSelector"])
    if source["name"]:
        yield from forbidden(source["labelSelector"], "beside name")


def _certificate(source: Field) -> Invalids:
    yield from _SIGNER.required(source["signerName"])
    yield from required(source["keyType"], "ED25519")
    yield from in_range(source["maxExpirationSeconds"], 3600)
    paths = [source[key] for key in _CERTIFICATE_PATHS]
    if all(map(is_empty, paths)):
        yield from required(paths[0])
    yield from unique(paths)
    for path in paths:
        yield from FILE_IN_VOLUME(path)


PROJECTIONS: dict[str, Validator] = {
    "configMap": _keys,
    "secret": lambda source: _keys(source, "secretName"),
    "downwardAPI": _downward_api,
    "projected": _projected,
}
