"""Whether a pod can have a DRA driver's devices by way of the input's DeviceClasses."""

from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.dra_claim import (
    allocate,
    first_claim,
    release_first_claim,
    why_not_prepared,
)
from pluginwatcher.check.suite.dra_offer import NO_DEVICE, class_fits, driver_check, published
from pluginwatcher.model.device_classes import Fit, faults_of, why_none
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable


@driver_check(
    "dra-classes",
    "Its DeviceClasses select its devices",
    "dra-class-selects-nothing dra-selector-fails dra-class-config-refused dra-prepare-failed",
    when=lambda plan, _: (t := plan.subject.template) and t.manifests.of_kind("DeviceClass"),
)
async def classes(session: Session, driver: str) -> list[Finding]:
    if not (devices := (await published(session, driver)).devices):
        raise Skipped(NO_DEVICE, "not reached")
    assert session.subject.template
    fits = await class_fits(session, devices)
    is_alone = len(session.subject.template.manifests.plugins) <= 1 == len(session.dra_drivers)
    findings = faults_of(fits, devices, is_alone=is_alone)
    for fit in (each for each in fits if each.devices and each.device_class.configures(driver)):
        findings += await _with_config(session, driver, fit)
    if any(each.severity == "error" for each in findings):
        return findings
    if doubt := next((each.doubt for each in fits if each.doubt), ""):
        raise Skipped(doubt)
    for fit in (each for each in fits if not (each.devices or each.failure)):
        subject = printable(f"DeviceClass/{fit.device_class.name}")
        reason = printable(f"{why_none(fit, devices)}, so it may be for other hardware")
        session.notebook.gaps.append(NotJudged(subject, "", reason))
    return findings


async def _with_config(session: Session, driver: str, fit: Fit) -> list[Finding]:
    """`dra-prepare` has tried the class of the first claim."""
    first = await first_claim(session, driver)
    if first.device_class == fit.device_class or driver in session.notebook.obstacles:
        return []
    await release_first_claim(session, first)
    claim = await allocate(session, fit.devices[0], fit.device_class)
    if await claim.prepare():
        return [await why_not_prepared(session, claim)]
    await claim.unprepare()
    await claim.delete()
    return []
