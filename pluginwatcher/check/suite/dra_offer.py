"""What the DRA checks of `serve` share: a driver's devices, and the classes that select them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from pluginwatcher.check.blame import at_our_limit
from pluginwatcher.check.scenario import Check, Condition, Skipped, check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.hardware import patience
from pluginwatcher.kube.kinds import NODES, SLICES
from pluginwatcher.model.device_classes import DeviceClass, Fit, fits_of
from pluginwatcher.model.errors import SetupError, Shortage
from pluginwatcher.model.plugin import DRA
from pluginwatcher.model.pools import Device, Offer
from pluginwatcher.model.rules import Finding
from pluginwatcher.sandbox.dra_devices import input_classes, offer_of, refused_slices

OfDriver = Callable[[Session, str], Awaitable[list[Finding]]]

NO_DEVICE = "it has published no device that a claim could have"


def driver_check(
    id_: str, title: str, rules: str, *, is_slow: bool = False, when: Condition = lambda *_: True
) -> Callable[[OfDriver], Check[Session]]:
    """Make a check of --allocate from a function that judges one of the plugin's DRA drivers."""

    def decorate(function: OfDriver) -> Check[Session]:
        async def for_each_driver(session: Session) -> list[Finding]:
            findings, skips = [], []
            for driver in session.dra_drivers:
                try:
                    findings += await function(session, driver)
                except Skipped as skipped:
                    skips.append(skipped)
                except Shortage as shortage:
                    raise SetupError(at_our_limit(driver, shortage)) from None
            if skips and not findings:
                raise min(skips, key=lambda each: each.skip != "impossible")
            return findings

        make = check(
            id_, title, rules, "serve", type=DRA, option="--allocate", when=when, is_slow=is_slow
        )
        return make(for_each_driver)

    return decorate


async def published(session: Session, driver: str) -> Offer:
    """Wait until the driver offers a device, or until it is clear that it will not."""
    sandbox, api = session.sandbox, session.sandbox.api

    def is_decided() -> object:
        offer = offer_of(sandbox, driver)
        is_duplicate = any(each.rule == "dra-device-duplicate" for each in offer.faults)
        is_denied = any(
            each.access.resource == SLICES.plural
            and (each.is_of_informer or each.access.verb == "create")
            and each.by != "version"
            for each in api.denials.standing
        )
        return offer.devices or is_duplicate or is_denied or refused_slices(sandbox)

    if session.plan.cluster:  # our watch of a real server begins with the first request
        await api.get(NODES, sandbox.kubelet.state.name)
    if session.notebook.obstacles.get(driver) != NO_DEVICE and (
        api.is_given or session.plan.kubeconfig
    ):
        await sandbox.until(is_decided, patience(session))
    offer = offer_of(sandbox, driver)
    if offer.devices:
        if session.notebook.obstacles.get(driver) == NO_DEVICE:
            del session.notebook.obstacles[driver]
        return offer
    session.notebook.obstacles[driver] = NO_DEVICE
    if not (
        api.was_asked or session.subject.manifest or "kubeconfig" in session.subject.placeholders
    ):
        how = (
            "pass it {kubeconfig}" if session.subject.make_pod else "name its own with --kubeconfig"
        )
        raise lacking(session, f"{driver} was given no API server: {how}", "dra-slices-missing")
    return offer


def lacking(session: Session, what: str, *waivers: str) -> Exception:
    """If the set-up lacks something, the driver cannot be judged, unless --skip waives that."""
    if set(waivers) & set(session.plan.skip):
        return Skipped(what, "waived")
    return SetupError(f"--allocate cannot go on, since {what}. Or use --skip {waivers[0]}")


async def class_fits(session: Session, devices: Sequence[Device]) -> list[Fit]:
    """Loading the CEL library is slow, and we must go on listening to the plugin meanwhile."""
    if classes := input_classes(session.sandbox):
        return await asyncio.to_thread(fits_of, classes, devices)
    return []


async def usable_devices(
    session: Session, devices: Sequence[Device]
) -> tuple[DeviceClass | None, Sequence[Device]]:
    """The first class that selects a device, with its devices. Without one, all are usable."""
    fits = await class_fits(session, devices)
    return next(((f.device_class, f.devices) for f in fits if f.devices), (None, devices))
