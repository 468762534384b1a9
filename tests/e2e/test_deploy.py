"""What is in deploy/: the DaemonSet beside the real kubelet, the alerts and the systemd unit."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from fakeplugin import FakePlugin
from tests.e2e.rig import Program, require_jail
from tests.subjects import YES
from tests.support import CHECKOUT, Service, http_get, rules_in, until

DAEMONSETS = "/apis/apps/v1/namespaces/pluginwatcher/daemonsets"


@pytest.fixture
def spec(cluster):
    """The DaemonSet's pod, as the API server stores it."""
    assert cluster.kubectl("apply", "-k", CHECKOUT / "deploy").stderr == ""
    return cluster.get(DAEMONSETS, "monitor")["spec"]["template"]["spec"]


@pytest.fixture
def token(cluster, spec, stack):
    """Its service account's token, put where a pod finds it."""
    account = Path("/run/secrets/kubernetes.io/serviceaccount")
    account.mkdir(parents=True)
    stack.callback(shutil.rmtree, "/run/secrets")
    made = cluster.kubectl("-n", "pluginwatcher", "create", "token", spec["serviceAccountName"])
    (account / "token").write_text(made.stdout)
    (account / "namespace").write_text("pluginwatcher")
    shutil.copy(cluster.directory / "certs/apiserver.crt", account / "ca.crt")
    return made.stdout.strip()


def as_deployed(container, node):
    """Its own arguments, capability and read-only mounts, short of a container."""
    assert all(mount["readOnly"] for mount in container["volumeMounts"])
    paths = [mount["mountPath"] for mount in container["volumeMounts"]]
    mounts = "".join(f"mount --bind {p} {p} && mount -o remount,bind,ro {p} && " for p in paths)
    added = container["securityContext"]["capabilities"]["add"]
    capabilities = "".join(f",+{name.lower()}" for name in added)
    prefix = [
        *("unshare", "--mount", "sh", "-c", f'{mounts} exec "$@"', "sh"),
        *("setpriv", f"--bounding-set=-all{capabilities}"),
    ]
    words = [
        word.replace("$(NODE_NAME)", node.name).replace(":9808", "127.0.0.1:0")
        for word in container["args"]
    ]
    env = os.environ | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
    return Service(*words, "--interval=1", "--grace=3", prefix=prefix, env=env)


def test_the_daemonset_as_deployed(node, cluster, spec, token, plant, pod, stack):
    before = len(cluster.requests())
    [container] = spec["containers"]
    monitor = stack.enter_context(as_deployed(container, node))
    until(lambda: http_get(monitor.port, "/readyz")[0], expected=200)

    healthy, plugin = plant("dra"), plant("csi")
    cluster.add_slice(node.name, healthy.name)
    assert (healthy.wait_verdict(), plugin.wait_verdict()) == (YES, YES)
    plugin.kill()
    registry = node.root / "plugins_registry"
    pod(registry, "pod.io-reg.sock")
    (registry / "pod.io-reg.sock").unlink()
    for rule in ("ghost-driver", "stale-socket", "socket-unlinked"):
        monitor.wait_log("found", rule=rule)
    ghost = 'pluginwatcher_findings{rule="ghost-driver",severity="error"} 1.0'
    until(lambda: ghost in http_get(monitor.port, "/metrics")[1])
    assert not monitor.logged("found", rule="unknown", level="warning")
    assert not monitor.logged("found", subject="Pods")
    metrics = http_get(monitor.port, "/metrics")[1]
    gauge = 'pluginwatcher_plugin_healthy{{name="{}",node="real",type="{}"}} {}'.format
    assert gauge(plugin.name, "CSIPlugin", 0.0) in metrics
    assert gauge(healthy.name, "DRAPlugin", 1.0) in metrics

    cluster.api_server.kill()
    try:
        monitor.wait_log("found", rule="unknown", subject="Node/real")
        assert "ghost-driver" in rules_in(json.loads(http_get(monitor.port, "/status")[1]))
        assert http_get(monitor.port, "/healthz")[0] == 200
    finally:
        cluster.start_api_server()
    monitor.wait_log("resolved", rule="unknown", subject="Node/real")
    plugin.socket.unlink()
    monitor.wait_log("resolved", rule="ghost-driver")
    assert len(monitor.logged("found", rule="ghost-driver")) == 1
    assert not monitor.logged("found", rule="not-published")
    assert healthy.calls == ["GetInfo", "NotifyRegistrationStatus"]
    requests = cluster.requests()[before:]
    assert {verb for verb, _ in requests} == {"get", "list", "watch"}
    assert all(node.name in uri for verb, uri in requests if verb != "get")
    assert token not in "".join(monitor.lines)


def test_a_role_without_pods_and_a_directory_that_root_may_not_enter(
    node, cluster, spec, token, plant, stack
):
    roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    rules = cluster.get(roles, "pluginwatcher-monitor")["rules"]
    without = [each for each in rules if each["resources"] != ["pods"]]
    cluster.patch(roles, "pluginwatcher-monitor", {"rules": without})
    plugin = plant("csi", file="private/a.io-reg.sock", name="a.io")
    assert plugin.wait_verdict() == YES
    for path in (plugin.socket, plugin.socket.parent, plugin.endpoint.parent):
        path.chmod(0)  # the jail has one user, so this stands for another owner
    monitor = stack.enter_context(as_deployed(spec["containers"][0], node))
    assert "forbidden" in monitor.wait_log("found", rule="unknown", subject="Pods")["message"]
    report = json.loads(http_get(monitor.port, "/status")[1])
    assert {each["severity"] for each in report["findings"] if each["rule"] == "unknown"} == {
        "info"
    }
    [row] = [each for each in report["plugins"] if each["name"] == "a.io"]
    assert [link["state"] for link in row["chain"]] == ["ok", "unknown", "ok", "ok", "ok"]


def test_each_alert_fires_and_resolves():
    tests = CHECKOUT / "tests/e2e/alerts_test.yaml"
    done = subprocess.run(["promtool", "test", "rules", tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    [group] = yaml.safe_load((CHECKOUT / "deploy/alerts.yaml").read_text())["groups"]
    cases = yaml.safe_load(tests.read_text())["tests"]
    states = {
        steps[0]["alertname"]: [bool(step.get("exp_alerts")) for step in steps]
        for steps in (case["alert_rule_test"] for case in cases)
    }
    assert states == {rule["alert"]: [False, True, False] for rule in group["rules"]}


def test_prometheus_scrapes_a_monitor_and_raises_the_alerts(root, fake, tmp_path, stack):
    require_jail()
    fake("csi", faults="service-in-registry")
    fake("dra").kill()
    words = [
        "--root-dir",
        root,
        "--node-name=n",
        "--http-endpoint=127.0.0.1:0",
        "--grace=0",
        "--expect=absent.io",
    ]
    monitor = stack.enter_context(Service("monitor", *words))
    at = f"127.0.0.1:{monitor.port}"
    job = {"job_name": "pluginwatcher", "static_configs": [{"targets": [at]}]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHECKOUT / "deploy/alerts.yaml")],
        "scrape_configs": [job],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    flags = [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = Program(
        ["prometheus", *flags, "--web.listen-address=127.0.0.1:9090"], tmp_path / "log"
    )
    stack.callback(prometheus.kill)
    prometheus.wait_for(lambda: "ready to receive" in (tmp_path / "log").read_text())

    def alerts():
        """Pending ones, since none fires within five minutes."""
        raised = json.loads(http_get(9090, "/api/v1/alerts")[1])["data"]["alerts"]
        return {(each["labels"]["alertname"], each["annotations"]["summary"]) for each in raised}

    warning = "not-a-registration-socket"
    expected = {
        ("PluginBroken", "The plugin fake.dra.example.com (DRAPlugin) is broken on n"),
        ("PluginBroken", "The plugin absent.io (other) is broken on n"),
        ("PluginRegistrationBroken", f"{at} breaks the rule expected-missing"),
        ("PluginRegistrationBroken", f"{at} breaks the rule stale-socket"),
        ("PluginRegistrationAtRisk", f"{at} has had the warning {warning} for 30 minutes"),
    }
    until(alerts, timeout=60, expected=expected)
    monitor.stop()
    until(alerts, expected={("PluginwatcherDown", f"pluginwatcher on {at} cannot be scraped")})


def test_the_command_of_the_systemd_unit():
    require_jail()
    unit = (CHECKOUT / "deploy/pluginwatcher.service").read_text().splitlines()
    settings = dict(line.split("=", 1) for line in unit if "=" in line)
    state = Path("/var/lib", settings["StateDirectory"])
    assert (settings["ProtectSystem"], settings["PrivateTmp"]) == ("strict", "yes")
    with Service(*settings["ExecStart"].split()[1:]), FakePlugin("csi", state) as plugin:
        assert plugin.wait_verdict() == YES
    shutil.rmtree(state)
