"""What is in deploy/: the DaemonSet beside the real kubelet, alerts, dashboard and unit."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlencode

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
    for rule in ("stale-socket", "socket-unlinked"):
        monitor.wait_log("found", rule=rule)
    dead = 'pluginwatcher_findings{rule="stale-socket",severity="error"} 1.0'
    until(lambda: dead in http_get(monitor.port, "/metrics")[1])
    assert not monitor.logged("found", rule="unknown", level="warning")
    assert not monitor.logged("found", subject="Pods")
    metrics = http_get(monitor.port, "/metrics")[1]
    gauge = 'pluginwatcher_plugin_healthy{{name="{}",node="real",type="{}"}} {}'.format
    assert gauge(plugin.name, "CSIPlugin", 0.0) in metrics
    assert gauge(healthy.name, "DRAPlugin", 1.0) in metrics

    cluster.api_server.kill()
    try:
        monitor.wait_log("found", rule="unknown", subject="Node/real")
        assert "stale-socket" in rules_in(json.loads(http_get(monitor.port, "/status")[1]))
        assert http_get(monitor.port, "/healthz")[0] == 200
    finally:
        cluster.start_api_server()
    monitor.wait_log("resolved", rule="unknown", subject="Node/real")
    plugin.socket.unlink()
    monitor.wait_log("resolved", rule="stale-socket")
    assert len(monitor.logged("found", rule="stale-socket")) == 1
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
    states = {link["link"]: link["state"] for link in row["chain"]}
    assert states["pod"] == "unknown"
    assert {states[link] for link in ("runtime", "kubelet", "socket", "endpoint", "api")} == {"ok"}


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


def start_prometheus(targets, tmp_path, stack):
    job = {"job_name": "pluginwatcher", "static_configs": [{"targets": targets}]}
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
    start_prometheus([at], tmp_path, stack)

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


def query(expression):
    """Each series' value, by the values of its labels in the order of their names."""
    code, body = http_get(9090, f"/api/v1/query?{urlencode({'query': expression})}")
    assert code == 200, body
    return {
        tuple(value for _, value in sorted(each["metric"].items())): float(each["value"][1])
        for each in json.loads(body)["data"]["result"]
    }


def test_each_query_of_the_dashboard(node, cluster, plant, tmp_path, stack):
    disk, widget = plant("csi", name="disk.io"), plant("device", name="example.com/widget")
    assert (disk.wait_verdict(), widget.wait_verdict()) == (YES, YES)
    words = [f"--kubeconfig={cluster.kubeconfig()}", "--http-endpoint=127.0.0.1:0"]
    monitor = stack.enter_context(Service("monitor", *words, "--grace=1", "--interval=0.5"))
    at = f"127.0.0.1:{monitor.port}"
    start_prometheus([at], tmp_path, stack)

    dashboard = json.loads((CHECKOUT / "deploy/dashboard.json").read_text())
    source, job, instance = dashboard["templating"]["list"]
    assert (source["name"], source["type"]) == ("datasource", "datasource")
    for each in (job, instance, *dashboard["panels"]):
        assert each["datasource"]["uid"] == "${datasource}"

    def filled(text, chosen=instance["allValue"]):
        return text.replace("$job", job["current"]["value"]).replace("$instance", chosen)

    def choices(variable):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        return list(query(f"group by ({label}) ({filled(series)})"))

    def panels(*chosen):
        shown = {}
        for panel in dashboard["panels"]:
            [target] = panel["targets"]
            for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
                assert label in re.match(r"sum by \((.*?)\)", target["expr"])[1].split(", ")
            shown[panel["title"]] = query(filled(target["expr"], *chosen))
        # The age itself varies, so only its presence is compared.
        shown["Oldest look"] = {key: age < 60 for key, age in shown["Oldest look"].items()}
        # Other tests have left their resources on the Node.
        shown["Devices"] = {key: n for key, n in shown["Devices"].items() if widget.name in key}
        return shown

    healthy = {
        "Nodes": {(): 1},
        "Monitors down": {(): 0},
        "Broken plugins": {(): 0},
        "Errors": {(): 0},
        "Oldest look": {(): True},
        "Broken plugins by node": {},
        "Findings by node": {},
        "Nodes on which each plugin is healthy": {(disk.name,): 1, (widget.name,): 1},
        "Findings by rule": {},
        "Devices": {(widget.name, "allocatable"): 2, (widget.name, "capacity"): 2},
        "Sockets": {("listening",): 2},
        "Monitors that are down": {},
    }
    until(panels, timeout=60, expected=healthy)
    assert (choices(job), choices(instance)) == ([("pluginwatcher",)], [(at,)])

    disk.kill()
    broken = healthy | {
        "Broken plugins": {(): 1},
        "Errors": {(): 1},
        "Broken plugins by node": {(disk.name, node.name, "CSIPlugin"): 0},
        "Findings by node": {(node.name, "stale-socket", "error"): 1},
        "Nodes on which each plugin is healthy": {(disk.name,): 0, (widget.name,): 1},
        "Findings by rule": {("stale-socket", "error"): 1},
        "Sockets": {("listening",): 1, ("refused",): 1},
    }
    until(panels, expected=broken)
    assert panels(at) == broken
    nothing = {title: {} for title in healthy}
    assert panels("another") == nothing

    # With no monitor to tell, no panel may say that nothing is broken.
    monitor.stop()
    until(
        panels, expected=nothing | {"Monitors down": {(): 1}, "Monitors that are down": {(at,): 0}}
    )


def test_the_command_of_the_systemd_unit():
    require_jail()
    unit = (CHECKOUT / "deploy/pluginwatcher.service").read_text().splitlines()
    settings = dict(line.split("=", 1) for line in unit if "=" in line)
    state = Path("/var/lib", settings["StateDirectory"])
    assert (settings["ProtectSystem"], settings["PrivateTmp"]) == ("strict", "yes")
    with Service(*settings["ExecStart"].split()[1:]), FakePlugin("csi", state) as plugin:
        assert plugin.wait_verdict() == YES
    shutil.rmtree(state)
