"""Credentials change under a running client: files are replaced, and plugins' tokens expire."""

import asyncio
import os
import pty
import subprocess
from pathlib import Path

import pytest

from pluginwatcher.kube.client import ApiError, Reader, connect
from pluginwatcher.kube.kinds import CSINODES, NODES
from pluginwatcher.model import timings
from tests.kube.servers import ALICE, BOB, ROOT, STRANGER, Reply, status
from tests.kube.transport.kubeconfigs import embedded, plugin, printing
from tests.support import PLUGINWATCHER, cli, until


def tokens(server):
    return [seen.headers["Authorization"].removeprefix("Bearer ") for seen in server.seen]


def counting(folder, **fields):
    """A plugin whose tokens are 1, 2, 3 and so on."""
    reply = printing(token="%s", **fields)
    return plugin(f"echo >>{folder}/runs; printf '{reply}' $(wc -l <{folder}/runs)")


async def test_a_replaced_token_file_is_used_at_once(server, client, tmp_path):
    (tmp_path / "token").write_text("old")
    api = await client({"tokenFile": "token"})
    for content in ("old", "", "new"):
        (tmp_path / "token").write_text(content)
        await api.get(NODES, "n")
    (tmp_path / "token").unlink()
    await api.get(NODES, "n")
    assert tokens(server) == ["old", "old", "new", "new"]


@pytest.mark.parametrize("login", ["", "me:password@"])
async def test_another_token_goes_without_our_credentials(server, tmp_path, login):
    user = embedded(ALICE) | {"token": "ours", "as": "admin"}
    path = server.kubeconfig(tmp_path, user, server=f"https://{login}127.0.0.1:{server.port}")
    async with connect(path) as ours, ours.with_token("theirs") as theirs:
        for each in (theirs, ours):
            await Reader(each).get(NODES, "n")
    sent = [(each.certificate, each.headers["Impersonate-User"]) for each in server.seen]
    assert (tokens(server)[0], sent) == ("theirs", [(None, None), ("alice", "admin")])


async def test_no_token_is_sent_in_the_clear(server, tmp_path):
    path = server.kubeconfig(tmp_path, server=f"http://127.0.0.1:{server.port}")
    async with connect(path) as ours:
        with pytest.raises(ApiError, match="plain HTTP"):
            await ours.with_token("theirs").__aenter__()


async def test_a_replaced_certificate_ends_the_refusals(server, client, tmp_path):
    certificate, key = tmp_path / "crt", tmp_path / "key"
    certificate.write_text(ALICE.pem)
    key.write_text(ALICE.key)
    api = await client({"client-certificate": "crt", "client-key": "key"})
    certificate.write_text(BOB.pem)  # halfway, the pair does not fit
    await api.get(NODES, "n")
    server.answer = lambda seen: status(401) if seen.certificate == "alice" else Reply()
    with pytest.raises(ApiError, match="401"):
        await api.get(NODES, "n")
    key.write_text(BOB.key)
    await api.get(NODES, "n")
    assert [seen.certificate for seen in server.seen] == ["alice", "alice", "bob"]


async def test_a_replaced_ca_is_trusted_and_old_connections_close(server, client, tmp_path):
    (tmp_path / "ca").write_text(STRANGER.pem)
    api = await client(**{"certificate-authority": "ca"})
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        await api.get(NODES, "n")
    descriptors = len(os.listdir("/proc/self/fd"))
    for turn in range(10):
        (tmp_path / "ca").write_text(ROOT.pem + "\n" * turn)
        assert await api.get(NODES, "n") == {}
    # One connection is left, and both of its ends are in this process.
    until(lambda: len(os.listdir("/proc/self/fd")) <= descriptors + 2)


@pytest.mark.parametrize(
    ("expiry", "expected"),
    [
        (None, ["1", "1"]),
        ("0001-01-01T00:00:00Z", ["1", "1"]),
        ("2999-01-01T00:00:00+02:00", ["1", "1"]),
        ("2001-01-01T00:00:00Z", ["1", "2"]),
    ],
)
async def test_a_plugin_runs_again_only_after_its_expiry(
    server, client, tmp_path, expiry, expected
):
    api = await client(counting(tmp_path, expirationTimestamp=expiry))
    await asyncio.gather(api.get(NODES, "n"), api.get(CSINODES, "n"))
    assert sorted(tokens(server)) == expected


async def test_a_refused_token_is_renewed_once(server, client, tmp_path):
    api = await client(counting(tmp_path))
    server.answer = lambda _: Reply() if tokens(server)[-1] == "2" else status(401)
    assert await api.get(NODES, "n") == {}
    server.answer = lambda _: status(401)
    with pytest.raises(ApiError, match="401"):
        await api.get(NODES, "n")
    assert tokens(server) == ["1", "2", "2", "3"]


async def test_a_plugin_that_hangs_is_killed_with_its_children(client, tmp_path, monkeypatch):
    monkeypatch.setattr(timings, "EXEC_PLUGIN", 2)
    api = await client(plugin(f"sleep 600 & echo $! >>{tmp_path}/pids; wait"))
    errors = await asyncio.gather(api.get(NODES, "n"), api.get(NODES, "m"), return_exceptions=True)
    assert ["did not finish in 2 s" in str(error) for error in errors] == [True, True]
    [child] = (tmp_path / "pids").read_text().split()
    until(lambda: not Path(f"/proc/{child}/exe").exists())


async def test_a_plugin_that_floods_is_stopped(client):
    with pytest.raises(ApiError, match="printed more than 1 MiB"):
        await (await client(plugin("yes"))).get(NODES, "n")


def doctor(root, kubeconfig):
    return ["doctor", "--root-dir", root, "--node-name=n", "--kubeconfig", kubeconfig]


def test_an_interactive_plugin_gets_the_terminal(server, root, tmp_path):
    script = f"""echo "$KUBERNETES_EXEC_INFO" >&2; read t; printf '{printing(token="%s")}' $t"""
    path = server.kubeconfig(tmp_path, plugin(script, interactiveMode="Always"))
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as keyboard, open(theirs) as terminal:
        keyboard.write(b"typed\n")
        words = [*PLUGINWATCHER, *doctor(root, path)]
        subprocess.run(words, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, timeout=60)
        assert set(tokens(server)) == {"typed"}
        assert b'"interactive": true' in keyboard.read(4096)


def test_embedded_keys_need_no_writable_directory(server, root, tmp_path):
    script = (
        'for d in /tmp /var/tmp; do mount --rbind $d $d; mount -o remount,bind,ro $d; done; "$@"'
    )
    words = [*PLUGINWATCHER, *doctor(root, server.kubeconfig(tmp_path, embedded(BOB)))]
    subprocess.run(["unshare", "-Urm", "sh", "-ec", script, "sh", *words], cwd="/proc", timeout=60)
    assert {seen.certificate for seen in server.seen} == {"bob"}


def test_a_command_shows_what_was_ignored(server, root, tmp_path):
    done = cli(*doctor(root, server.kubeconfig(tmp_path, proxy_url="http://127.0.0.1:1")))
    assert '"cluster.proxy_url" is not a kubeconfig field' in done.stderr
