"""The evidence keeps no secret of a plugin's, and nothing of another pod's settings."""

import json

import pytest

from pluginwatcher.doctor.collect.masking import masked_specs
from pluginwatcher.doctor.evidence import secrets
from pluginwatcher.doctor.evidence.encoding import encode
from pluginwatcher.doctor.rules.refusals import telling_lines
from pluginwatcher.model.redaction import redacting
from tests.doctor.planted import Planted, looping
from tests.manifests import CSI, DEVICE, edited

CANARY = "c4nary-value"


def masked(**container):
    [spec] = masked_specs([{"containers": [{"name": "c", **container}]}])
    return json.dumps(spec)


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


@pytest.mark.parametrize(
    "container",
    [
        {"env": env(ANYTHING=CANARY)},
        {"env": env(API_KEY=f"/{CANARY}")},
        {"env": env(ENDPOINT_PASSWORD=CANARY)},
        {"env": env(ENDPOINT=f"https://user:{CANARY}@array")},
        {"env": env(ADDRESS=f"https://array/?a=b&token={CANARY}")},
        {"env": env(OTEL_EXPORTER_HEADERS=f"team={CANARY}", ROOT_PW=CANARY)},
        {"env": env(DB_ADDRESS=f"root:{CANARY}@tcp(db)/x")},
        {"args": [f"--report=https://{CANARY}@host/1", f"--blob=https://host/?sig={CANARY}"]},
        {"env": env(PIN=CANARY), "args": ["--unlock=$(PIN)"]},
        {"args": [f"--password={CANARY}"]},
        {"args": [f"--chap-secret=two {CANARY}"]},
        {"args": ["--api-key", CANARY]},
        {"args": [f"--options=user=a,pass={CANARY}"]},
        {"args": [f'--config={{"user":"a","userKey":"{CANARY}"}}']},
        {"args": [f"name: a\nauth: {CANARY}"]},
        {"command": ["sh", "-c", f"export DB_PWD='a {CANARY}'; run --token {CANARY}"]},
        {"livenessProbe": {"httpGet": {"httpHeaders": [{"name": "X", "value": CANARY}]}}},
        {"lifecycle": {"preStop": {"exec": {"command": ["logout", "--key", CANARY]}}}},
    ],
)
def test_a_secret_is_masked(container):
    assert CANARY not in masked(**container)


@pytest.mark.parametrize(
    ("container", "kept"),
    [
        ({"env": env(X="a.io"), "args": ["--drivername=$(X)"]}, "a.io"),
        ({"env": env(X="9808"), "command": ["sh", "-c", "run --port ${X}"]}, "9808"),
        ({"env": env(X="unix:///csi/csi.sock")}, "csi.sock"),
        ({"env": env(DRIVER_NAME="a.io")}, "a.io"),
        ({"args": ["--token-file=/var/run/token"]}, "/var/run/token"),
        ({"args": ["--pass-device-specs", "--endpoint=/csi/csi.sock"]}, "csi.sock"),
        ({"image": "example.com/secrets-store:v1"}, "example.com/secrets-store:v1"),
    ],
)
def test_what_the_rules_read_is_kept(container, kept):
    assert kept in masked(**container)


@pytest.mark.parametrize(
    ("name", "value", "is_shown"),
    [("TOKEN", "word", False), ("ANYTHING", CANARY, False), ("ZONE", "us-east-1a", True)],
)
def test_a_changed_value_is_shown_only_if_it_is_plain(name, value, is_shown):
    specs = [
        {"containers": [{"name": "c", "env": env(**{name: each})}]} for each in ("a", "a", value)
    ]
    old, same, new = masked_specs(specs)
    assert old == same != new and (value in json.dumps(new)) == is_shown


@pytest.mark.parametrize("setting", ["pass=", "--account-key=", "AccountKey="])
def test_a_credential_in_a_message(setting):
    assert (
        secrets.masked(f"mount -o a,{setting}{CANARY} failed") == f"mount -o a,{setting}*** failed"
    )


GENERATED = "Zq7xK2mP9vLw4Tn8"


@pytest.mark.parametrize(
    "text",
    [
        *('{"userKey":"%s"}', r'req="{\"secret\":\"%s\"}"', "map[userKey:%s]", "secret='%s'"),
        *("passphrase: %s", "rbd map --key %s", "-o name=a,key=%s", r"password=abcdefgh\%s"),
    ],
)
def test_each_spelling_of_a_credential(text):
    assert GENERATED not in secrets.masked(text % GENERATED)


@pytest.mark.parametrize(
    "text", ["cannot get secret: not found", "key=kube-system/disk-node-7", "token: expired"]
)
def test_an_errors_own_words_are_kept(text):
    assert secrets.masked(text) == text


@pytest.mark.parametrize("text", [f"https://{GENERATED}@array", f'secret="{GENERATED} b"'])
def test_a_line_is_masked_before_it_is_cut(text):
    for length in range(200, 260):
        assert GENERATED[:5] not in telling_lines(f"{'x' * length} {text}")


def test_a_password_is_masked_also_where_a_command_has_it_with_no_name():
    hook = f"lifecycle: {{preStop: {{exec: {{command: [logout, -p, {CANARY}]}}}}}}\n          "
    planted = Planted()
    planted.daemonset(edited(CSI, "env: [", f"{hook}env: [{{name: DB_PASS, value: {CANARY}}}, "))
    with redacting():
        text = json.dumps(encode(planted.evidence()))
    assert "logout" in text and CANARY not in text


def test_an_agent_that_only_reads_a_watched_directory_keeps_no_settings():
    settings = f"args: [{CANARY}]\n          env: [{{name: ROOT, value: /{CANARY}}}]\n          "
    agent = edited(
        *(DEVICE, "widget-device-plugin", "agent"),
        *("volumeMounts:", f"{settings}volumeMounts:", "mountPath", "readOnly: true, mountPath"),
    )
    planted = Planted()
    planted.daemonset(agent)
    text = json.dumps(encode(planted.evidence()))
    assert "device-plugins" in text and CANARY not in text


@pytest.mark.parametrize("value", ["disk-node", "disk.example.com", "plugins"])
def test_a_name_that_is_given_as_a_secrets_changes_no_finding(value):
    def findings(manifest):
        planted = Planted()
        planted.node("b")
        planted.daemonset(edited(manifest, "maxSurge: 0", "maxSurge: 1"))
        planted.pod(manifest, "b")
        with redacting():
            return planted.faults("disk.example.com")

    assert (
        findings(edited(CSI, "env: [", f"env: [{{name: A_SECRET, value: {value}}}, "))
        == findings(CSI)
        != []
    )


def test_no_part_of_the_evidence_has_a_secret_or_another_pods_variable():
    variable = f"env: [{{name: DB_PASS, value: {CANARY}}}, "
    own = edited(
        CSI,
        "env: [",
        variable,
        "  name: disk-node",
        f"  name: disk-node\n  annotations: {{a: {CANARY}}}",
    )
    settings = (
        f"image: x\n          args: [{CANARY}]\n          env: [{{name: PATH, value: {CANARY}}}]"
    )
    ports = f"{settings}\n          ports: [{{containerPort: 9808, hostPort: 9808}}]"
    other = edited(
        DEVICE, "image: example.com/widget-device-plugin:1.0", ports, "/kubelet/device-plugins", ""
    )
    planted = Planted()
    planted.node("b")
    for manifest in (own, other):
        planted.daemonset(manifest)
    planted.pod(other, "b")
    logs = {"driver": f"an early line\nb\nc\nd\ncannot log in with {CANARY}"}
    planted.pod(own, "b", driver=looping(message=f"bad: {CANARY}"), logs=logs)
    with redacting():
        text = json.dumps(encode(planted.evidence()))
    assert "cannot log in with ***" in text and '"hostPort": 9808' in text
    assert CANARY not in text and "an early line" not in text
