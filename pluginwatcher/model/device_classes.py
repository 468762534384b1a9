"""DeviceClasses, and what each makes of a driver's devices. This is pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pluginwatcher.model import cel
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.pools import Device
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import plural, quote


@dataclass(frozen=True)
class DeviceClass:
    name: str
    selectors: tuple[str, ...] = ()
    config: tuple[Object, ...] = field(default=(), hash=False)

    def selects(self, device: Device) -> bool:
        """Raises cel.SelectorFailed or cel.Undecided, with a message that names the selector."""
        for n, expression in enumerate(self.selectors):
            which = f"selector {n} of the DeviceClass {quote(self.name)}"
            try:
                if not cel.selects(expression, device.driver, device.published):
                    return False
            except cel.SelectorFailed as error:
                raise cel.SelectorFailed(f"{which} fails on {device.name}: {error}") from None
            except cel.Undecided as error:
                raise cel.Undecided(f"{which} was not evaluated, since {error}") from None
        return True

    def configures(self, driver: str) -> bool:
        return any(at(each, "opaque", "driver") == driver for each in self.config)

    def names_another_than(self, driver: str) -> bool:
        """Whether it has the driver's name, but selects another. No hardware can explain that."""
        plain = filter(cel.is_plain, self.selectors)
        return self.name == driver.lower() and not all(cel.selects(e, driver, {}) for e in plain)

    def mentions(self, driver: str) -> bool:
        quoted = (f"'{driver}'", f'"{driver}"')
        is_in_selector = any(word in each for word in quoted for each in self.selectors)
        return is_in_selector or self.name == driver.lower() or self.configures(driver)


def classes_in(objects: Iterable[Object]) -> list[DeviceClass]:
    """Every version of the kind has the same fields. Of two with one name, the later counts."""
    specs = {
        str(at(each, "metadata", "name")): each.get("spec") or {}
        for each in objects
        if each.get("kind") == "DeviceClass"
        and str(each.get("apiVersion")).startswith("resource.k8s.io/")
    }
    return [
        DeviceClass(
            name,
            tuple(str(at(each, "cel", "expression") or "") for each in spec.get("selectors") or ()),
            tuple(spec.get("config") or ()),
        )
        for name, spec in specs.items()
    ]


@dataclass(frozen=True)
class Fit:
    """What one DeviceClass selects, when the scheduler goes through a driver's devices."""

    device_class: DeviceClass
    devices: tuple[Device, ...]
    """Those that the class selects, up to the first for which it gives no answer."""
    failure: str = ""
    """Why a selector fails on the next device, as it would in Kubernetes."""
    doubt: str = ""
    """Why a selector could not be evaluated here."""


def fits_of(classes: Iterable[DeviceClass], devices: Sequence[Device]) -> list[Fit]:
    """The devices are one driver's. A class that has its name comes first."""
    names = {each.driver.lower() for each in devices}
    return [_fit(each, devices) for each in sorted(classes, key=lambda c: c.name not in names)]


def _fit(device_class: DeviceClass, devices: Sequence[Device]) -> Fit:
    selected: list[Device] = []
    try:
        for device in filter(device_class.selects, devices):
            selected += [device]
    except cel.SelectorFailed as error:
        return Fit(device_class, tuple(selected), failure=str(error))
    except cel.Undecided as error:
        return Fit(device_class, tuple(selected), doubt=str(error))
    return Fit(device_class, tuple(selected))


def faults_of(fits: Sequence[Fit], devices: Sequence[Device], *, is_alone: bool) -> list[Finding]:
    """While one class may give a device, the others may be for hardware that is not here.

    Unless the driver `is_alone` in its input, a class that does not mention it may be another's.
    """
    driver = devices[0].driver
    own = [each for each in fits if is_alone or each.device_class.mentions(driver)]
    if not own or any(each.devices or each.doubt for each in fits):
        own = [each for each in fits if each.device_class.names_another_than(driver)]
        failing = [finding("dra-selector-fails", driver, f.failure) for f in fits if f.failure]
    else:
        failing = []
    empty = [finding("dra-class-selects-nothing", driver, why_none(f, devices)) for f in own]
    return [*empty, *failing]


def why_none(fit: Fit, devices: Sequence[Device]) -> str:
    selectors = " and ".join(quote(" ".join(each.split())) for each in fit.device_class.selectors)
    plain = (
        f"the DeviceClass {quote(fit.device_class.name)} selects none of the "
        f"{plural(len(devices), 'device')} of {devices[0].driver}, with {selectors}"
    )
    return fit.failure or fit.doubt or plain
