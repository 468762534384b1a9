"""Short ways to write down what a sandbox has shown, for the tables that test judging."""

from pluginwatcher.check.observation import Observation, ObservedInstance, ObservedPod
from pluginwatcher.check.plan import ManifestFacts, Plan, Subject
from pluginwatcher.kube.offline import blank_node
from pluginwatcher.model.instance import Failure
from pluginwatcher.model.plugin import CSI, Plugin
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.release import DEFAULT
from pluginwatcher.model.rules import finding
from pluginwatcher.sandbox.container import Exit

NAME = "a.example.com"
CONTAINERS = (Container(name="driver"), Container(name="sidecar"))
CONTAINERS += (Container(name="stand-in", is_stand_in=True),)
PANIC = "panic: nil map"


def plugin(type_=CSI, name=NAME, route="registry"):
    return Plugin(type_, name, "/e.sock", (), "/r.sock", route)


def failure(rule, time=1.0, step="register", subject=NAME):
    return Failure(finding(rule, subject, f"{rule} happened"), step, time)


def pending(at=1.0, **fields):
    return ObservedInstance(**{"socket": "/r.sock", "found_at": at} | fields)


def registered(at=1.0, **fields):
    usual = {"plugin": plugin(), "state": "registered", "registered_at": at, "is_working": True}
    return pending(at, **usual | fields)


def refused(rule, at=1.0, step="register", **fields):
    cause = failure(rule, at, step)
    usual = {"plugin": plugin(), "state": "rejected", "failure": cause, "refusal": cause}
    return pending(at, **usual | {"earlier_failures": (cause,)} | fields)


def ended(time, code=2, container="driver", cause="itself", words=PANIC, started_at=0.0):
    lines = (words,) if words else ()
    return Exit(
        container=container,
        program=container,
        code=code,
        time=time,
        output=lines,
        last_words=lines,
        cause=cause,
        started_at=started_at,
    )


def pod(*exits, **fields):
    asked_for = tuple(each for each in exits if each.cause == "stop")
    others = tuple(each for each in exits if each not in asked_for)
    return ObservedPod(containers=CONTAINERS, exits=others, exits_on_sigterm=asked_for, **fields)


def seen(*things, **fields):
    """An observation of these instances and of these exits, in one pod."""
    instances = tuple(each for each in things if isinstance(each, ObservedInstance))
    exits = (each for each in things if isinstance(each, Exit))
    times = tuple(each.registered_at for each in instances if each.registered_at)
    usual = {"name": NAME, "instances": instances, "pods": (pod(*exits),), "registrations": times}
    return Observation(**usual | fields)


def plan(given="command", subject=None, **fields):
    """`given` is how the plugin was given: as a command, a manifest or a socket."""
    facts = ManifestFacts(findings=(), csi_drivers=(), has_surge=False, dialled_sockets=())
    settings = {
        "command": {"make_pod": print},
        "manifest": {"make_pod": print, "manifest": facts},
        "socket": {"socket": "/r.sock"},
    }[given]
    made = Subject(title="driver", **settings | (subject or {}))
    return Plan(**{"subject": made, "node": blank_node("n"), "releases": (DEFAULT,)} | fields)


def rules(findings):
    return " ".join(getattr(each, "finding", each).rule for each in findings)
