"""Records what happens in a sandbox, and gives it as an `Observation` at any moment."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pluginwatcher.check.observation import Observation, ObservedInstance, ObservedPod
from pluginwatcher.check.readiness import NEVER
from pluginwatcher.host.clock import now
from pluginwatcher.host.sockets import identify
from pluginwatcher.model.events import Call, Event
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.runtime.dot_files import named_dot_files
from pluginwatcher.sandbox.container import Exit
from pluginwatcher.sandbox.pod import Pod
from pluginwatcher.sandbox.registrar import StandIn
from pluginwatcher.sandbox.sandbox import Sandbox

_LOGGED_CALLS = 200


class Recorder:
    def __init__(self, sandbox: Sandbox, stand_in: StandIn) -> None:
        self._sandbox, self._stand_in = sandbox, stand_in
        self._registrations: list[float] = []
        self._call_log: deque[tuple[float, str]] = deque(maxlen=_LOGGED_CALLS)
        self._slowest: dict[str, Call] = {}
        self._times_calls = True
        self._restarted_pods: list[ObservedPod] = []
        self._disruptions: list[tuple[float, float]] = []
        self._missed_files: dict[Exit, str] = {}
        sandbox.kubelet.subscribe(self._on_event)

    def observe(self) -> Observation:
        sandbox, time = self._sandbox, now()
        current = set(sandbox.kubelet.instances)
        slowest = dict(self._slowest)
        for call in self._stand_in.calls:
            _keep_if_slowest(slowest, call)
        pods = (*self._restarted_pods, *map(_observed_pod, sandbox.pods))
        return Observation(
            time=time,
            instances=tuple(self._observed(i, i in current, time) for i in sandbox.kubelet.history),
            pods=pods,
            missed_files=self._find_missed_files(pods),
            registrations=tuple(self._registrations),
            call_log=tuple(self._call_log),
            slowest_calls=tuple(slowest.values()),
            disruptions=tuple(self._disruptions),
            registrar_problem=self._stand_in.problem,
            problems=tuple(sandbox.kubelet.problems),
            unserved=tuple(sandbox.api.unserved),
            denials=sandbox.api.denials.standing,
            not_judged=tuple(sandbox.api.denials.not_judged.values()),
        )

    def add_call(self, call: Call) -> None:
        status = "" if call.code == "OK" else f" ({call.code})"
        self._call_log.append((now(), f"{call.method}{status}"))
        if self._times_calls:
            _keep_if_slowest(self._slowest, call)

    def forget_calls(self, method: str) -> None:
        """Those so far have failed by a wrong guess of ours, and so stay out of the report."""
        self._slowest.pop(method, None)

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """The calls that are made in here stay out of the report's table of calls."""
        self._times_calls = False
        try:
            yield
        finally:
            self._times_calls = True

    def before_restart(self, pod: Pod) -> None:
        """A pod forgets its exits and events when it is started again, so they are kept here."""
        self._restarted_pods.append(_observed_pod(pod))

    def begin_disruption(self) -> None:
        self._disruptions.append((now(), NEVER))

    def end_disruption(self) -> None:
        self._disruptions = [(start, min(end, now())) for start, end in self._disruptions]

    def _find_missed_files(self, pods: Iterable[ObservedPod]) -> dict[Exit, str]:
        for pod in pods:
            for ended in (each for each in pod.exits if each not in self._missed_files):
                container = pod.container(ended.container)
                hides_some = container.user_words and not container.image_root
                text = " ".join(ended.output)
                named = named_dot_files(text, container.user_words) if hides_some else []
                self._missed_files[ended] = named[0] if named else ""
        return dict(self._missed_files)

    def _on_event(self, event: Event) -> None:
        if call := event.call:
            self.add_call(call)
        elif event.kind == "registered" and event.plugin:
            self._registrations.append(now())
            if event.plugin.type == DEVICE:
                self._call_log.append((now(), "ListAndWatch"))

    def _observed(self, instance: Instance, is_current: bool, time: float) -> ObservedInstance:
        is_unknown = not (instance.plugin or instance.is_gone)
        return ObservedInstance(
            socket=instance.socket,
            found_at=instance.found_at,
            plugin=instance.plugin,
            state=instance.state,
            is_current=is_current,
            is_working=instance.is_working,
            is_leaving=instance.is_leaving,
            has_vanished=is_unknown and not identify(self._sandbox.layout.locate(instance.socket)),
            awaits_verdict=instance.awaits_verdict,
            will_be_retried=instance.retry_at is not None,
            has_been_called=bool(instance.calls),
            may_flood=instance.lists.may_begin(time),
            registered_at=instance.registered_at,
            failure=instance.failure,
            earlier_failures=tuple(instance.earlier_failures.values()),
            refusal=instance.refusal,
            lost=tuple(instance.lost.values()),
            stream_end=instance.stream_end,
            remarks=tuple(instance.remarks.values()),
            driver=instance.driver,
            pre_start_required=instance.pre_start_required,
            get_preferred_allocation_available=instance.get_preferred_allocation_available,
        )


def _observed_pod(pod: Pod) -> ObservedPod:
    return ObservedPod(
        containers=pod.spec.containers,
        started_at=pod.started_at,
        exits=tuple(pod.exits),
        exits_on_sigterm=tuple(pod.last_exits),
        events=tuple(pod.events),
        is_ready=pod.is_ready,
        probes=tuple(pod.probes),
        stalls=pod.stalls.so_far(),
        waiting_for=pod.waiting_for,
    )


def _keep_if_slowest(slowest: dict[str, Call], call: Call) -> None:
    slowest[call.method] = max(slowest.get(call.method, call), call, key=lambda each: each.seconds)
