"""Lists the public surface, as groups of names. names.json holds the lists of the last release."""

import dataclasses
import functools
import inspect
import re
import tomllib
import typing
from contextlib import ExitStack

import fakeplugin
import pluginwatcher
from fakeplugin.cli import main as fake_command
from fakeplugin.spec import Spec
from pluginwatcher import pytest_plugin, testing
from pluginwatcher.check.entry import make_plan
from pluginwatcher.check.suite import SUITE
from pluginwatcher.cli import main
from pluginwatcher.cli.kubectl import plugin
from pluginwatcher.model.allocation import DeviceSpec, Mount
from tests.checking import check
from tests.manifests import CSI, edited
from tests.support import CHECKOUT, Service, cli_json, http_get, until

ROUTES = ("/healthz", "/readyz", "/status", "/metrics")


def of_commands():
    commands = {**main.commands, "fakeplugin": fake_command, "kubectl pluginwatcher": plugin}
    groups = {
        f"flags of {name}": [flag for each in command.params for flag in each.opts]
        for name, command in commands.items()
    }
    groups["rule ids"] = [rule["id"] for rule in cli_json("rules")[1]["rules"]]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    groups["programs"] = list(project["scripts"])
    groups["check ids"] = [each.id for each in SUITE.checks]
    groups["faults"] = list(fakeplugin.FAULTS)
    return groups


def of_modules():
    groups = {"fixtures": [name for name in vars(pytest_plugin) if _is_fixture(name)]}
    for module in (pluginwatcher, testing, fakeplugin):
        groups[f"names in {module.__name__}"] = list(module.__all__)
        for name in module.__all__:
            if inspect.isclass(value := getattr(module, name)):
                groups[f"members of {module.__name__}.{name}"] = list(_members(value))
    groups["options of check_plugin"] = list(inspect.signature(make_plan).parameters)
    for name, cls in (("a mount", Mount), ("a device", DeviceSpec), ("the fake's settings", Spec)):
        groups[f"fields of {name}"] = [field.name for field in dataclasses.fields(cls)]
    kind = typing.get_type_hints(pluginwatcher.Event)["kind"]
    groups["kinds of event"] = list(typing.get_args(kind))
    return groups


def of_running_objects():
    with testing.SyncKubelet() as kubelet:
        objects = {
            "the kubelet fixture": kubelet,
            "a process": (process := kubelet.start_process("env", env={"A": "{kubeconfig}"})),
            "a fake": kubelet.start_fake("dra"),
            "a Kubelet": pluginwatcher.Kubelet("/unused"),
        }
        process.wait()
    groups = {f"attributes of {name}": dir(value) for name, value in objects.items()}
    groups["variables of a command"] = re.findall(r"^(\w+)=", process.output, re.MULTILINE)
    return groups


def of_reports():
    reports = [
        check("csi --fault=other-name", "--only=csi-spec")[1],
        check("device", "--allocate", "--only=allocate")[1],
    ]
    broken = edited(CSI, "plugins/disk.example.com/csi.sock", "plugins/other/csi.sock")
    with testing.SyncKubelet() as kubelet:
        kubelet.wait_devices(kubelet.start_fake("device").name)
        words = ("--all-nodes", "--kubeconfig", kubelet.kubeconfig, "--expect=absent.example.com")
        all_nodes = cli_json("doctor", *words)[1]
    return {
        "JSON of check": list(_keys(reports, opaque=("node", "csinode", "envs", "annotations"))),
        "JSON of lint": list(_keys(cli_json("lint", "-", input=broken)[1])),
        "JSON of doctor --all-nodes": list(_keys(all_nodes)),
        "JSON of rules": list(_keys(cli_json("rules")[1])),
    }


def of_daemons(root):
    groups = {}
    with ExitStack() as stack:
        for kind, faults in ("device", ()), ("csi", "bad-name"):
            stack.enter_context(fakeplugin.FakePlugin(kind, root, faults=faults))
        for command in ("run", "monitor"):
            words = (command, "--root-dir", root, "--http-endpoint=127.0.0.1:0")
            port = (service := stack.enter_context(Service(*words))).port
            for event in ("devices", "rejected") if command == "run" else ():
                service.wait_log(event)
            until(lambda port=port: http_get(port, "/readyz")[0], expected=200)
            groups[f"routes of {command}"] = [r for r in ROUTES if http_get(port, r)[0] == 200]
            groups[f"metrics of {command}"] = list(_metrics(http_get(port, "/metrics")[1]))
        for command in ("status", "doctor"):
            groups[f"JSON of {command}"] = list(_keys(cli_json(command, "--root-dir", root)[1]))
    return groups


def _is_fixture(name):
    return "fixture" in type(getattr(pytest_plugin, name)).__name__.lower()


def _members(cls):
    """Each field and method, and each argument by its name and, if it has one, its position."""
    if dataclasses.is_dataclass(cls):
        yield from (field.name for field in dataclasses.fields(cls))
    for name, value in inspect.getmembers(cls):
        if isinstance(value, property | functools.cached_property):
            yield name
        elif inspect.isfunction(value) and (name == "__init__" or not name.startswith("_")):
            yield name
            for place, each in enumerate(list(inspect.signature(value).parameters.values())[1:]):
                is_positional = each.kind is each.POSITIONAL_OR_KEYWORD
                yield f"{name}({f'{place}: ' * is_positional}{each.name})"


def _keys(value, prefix="", opaque=()):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, prefix, opaque)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            if key not in opaque:
                yield from _keys(inner, f"{prefix}{key}.", opaque)


def _metrics(text):
    yield from re.findall(r"^# TYPE (plugin\w+ \w+)", text, re.MULTILINE)
    for name, labels in re.findall(r"^(plugin\w+)\{(.*)\}", text, re.MULTILINE):
        yield from (f"{name}{{{label}}}" for label in re.findall(r'(\w+)="', labels))
