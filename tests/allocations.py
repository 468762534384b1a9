"""What the scheduler gives claims. `make test` holds ours to this, and `make e2e` the real one."""

from dataclasses import dataclass, field

from pluginwatcher.model import cel
from pluginwatcher.model.device_classes import classes_in
from pluginwatcher.model.pools import offer
from pluginwatcher.model.release import DEFAULT
from pluginwatcher.model.scheduler import allocated_claim, choose

DRIVER = "gpu.example.com"
NONE, FAILS, UNDECIDED = "no devices", "the selector fails", "undecided"


@dataclass(frozen=True)
class Row:
    devices: list
    claims: list
    """For each claim in turn, its count and the names of its devices, or NONE or FAILS."""
    selectors: list = field(default_factory=list)
    counters: dict = field(default_factory=dict)
    config: list = field(default_factory=list)
    parameters: dict | None = None

    def slice(self, node):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": self.devices}
        sets = [{"name": name, "counters": amounts(each)} for name, each in self.counters.items()]
        return {"spec": spec | ({"sharedCounters": sets} if sets else {})}

    def device_class(self, name):
        selectors = [{"cel": {"expression": each}} for each in self.selectors]
        head = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass"}
        spec = {"selectors": selectors, "config": self.config}
        return head | {"metadata": {"name": name}, "spec": spec}


def ours(row, node):
    """Each claim as we allocate it, or else why we do not."""
    devices, taken = offer([row.slice(node)], DRIVER, node, {}, DEFAULT).devices, []
    [device_class] = classes_in([row.device_class(node)])
    for count, _ in row.claims:
        try:
            chosen = choose(devices, count, taken, device_class.selects)
        except (cel.SelectorFailed, cel.Undecided) as error:
            yield UNDECIDED if isinstance(error, cel.Undecided) else FAILS
        else:
            taken += chosen or ()
            yield (
                allocated_claim("c", "n", chosen, device_class, row.parameters) if chosen else NONE
            )


def names_in(claim):
    if isinstance(claim, str):
        return claim
    return " ".join(e["device"] for e in claim["status"]["allocation"]["devices"]["results"])


def amounts(values):
    return {name: {"value": value} for name, value in values.items()}


def part(name, counter_set="gpu", **counters):
    consumed = [{"counterSet": counter_set, "counters": amounts(counters)}]
    return {"name": name, "consumesCounters": consumed}


def shareable(name, value=None, default=None):
    policy = {"requestPolicy": {"default": default}} if default else {}
    capacity = {"capacity": {"bandwidth": {"value": value} | policy}} if value else {}
    return {"name": name, "allowMultipleAllocations": True} | capacity


def gpu(name, index, model, version, memory, **more):
    attributes = {"index": {"int": index}, "model": {"string": model}}
    attributes |= {"version": {"version": version}, "fast": {"bool": bool(index)}}
    return {"name": name, "attributes": attributes | more, "capacity": amounts({"memory": memory})}


GPUS = [
    gpu("a", 0, "Small", "1.2.3-rc.2", "16Gi"),
    gpu("b", 1, "Big-A100", "1.10.0", "80Gi", **{"pci.example.com/root": {"string": "pci0"}}),
]
_ATTRIBUTES, _CAPACITY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"


def spelt_out(expression):
    return expression.replace("$A", _ATTRIBUTES).replace("$C", _CAPACITY)


SELECTORS = {
    f"device.driver == '{DRIVER}'": "a",
    'device.driver == "other.example.com"': NONE,
    "device.driver != 'other.example.com' && $A.index > 0": "b",
    "device.driver.startsWith('gpu.') && device.driver.endsWith('.com')": "a",
    "device.allowMultipleAllocations": NONE,
    "$A.fast": "b",
    "!$A.fast": "a",
    "$A['model'] == 'Big-A100'": "b",
    "$A.model.lowerAscii().matches('^.*a100$')": "b",
    "$A.model.upperAscii().contains('BIG')": "b",
    "$A.model + '!' == 'Big-A100!' && size($A.model) == 8": "b",
    "$A.model < 'C'": "b",
    "$A.model in ['Huge', 'Big-A100']": "b",
    "$A.index * 3 % 2 - 1 == int('0')": "b",
    "$A.index == 1 ? true : false": "b",
    "$A.index == '0'": NONE,
    "$A.fast == 1": NONE,
    "$A.index != 'a'": "a",
    "$A.model": FAILS,
    # Missing attributes
    "$A.absent == 1": FAILS,
    "$A.absent == 1 || $A.absent == 2": FAILS,
    "$A.absent == 1 || $A.index == 0": "a",
    "$A.absent == 1 && $A.index == 5": NONE,
    "!($A.absent in [1])": FAILS,
    "has($A.absent)": NONE,
    "has($A.absent.inner)": FAILS,
    "'model' in $A && !('absent' in $A)": "a",
    "device.attributes['pci.example.com'].root == 'pci0'": FAILS,
    "has(device.attributes['pci.example.com'].root)": "b",
    "size(device.attributes['unknown.example.com']) == 0": "a",
    "'pci.example.com' in device.attributes": "b",
    "device.attributes.exists(domain, domain == 'pci.example.com')": "b",
    "device.driver == 'other.example.com' && $A.absent": NONE,
    # Quantities
    "$C.memory.compareTo(quantity('40Gi')) >= 0": "b",
    "$C.memory.isGreaterThan(quantity('16Gi'))": "b",
    "$C.memory.isLessThan(quantity('17G'))": NONE,
    "$C.memory == quantity('81920Mi')": "b",
    "$C.memory.sub(quantity('64Gi')).add(1).asInteger() == 17179869185": "b",
    "isQuantity('1.5k') && !isQuantity('1 k') && !isQuantity('')": "a",
    "$C.memory.isLessThan(quantity('1GB'))": FAILS,
    "$C.cores.isLessThan(quantity('1'))": FAILS,
    # Versions
    "$A.version.isGreaterThan(semver('1.9.0'))": "b",
    "$A.version.isLessThan(semver('1.2.3'))": "a",
    "$A.version.compareTo(semver('1.2.3-rc.10')) == -1": "a",
    "$A.version.isLessThan(semver('1.2.3-rc.a'))": "a",
    "$A.version.isGreaterThan(semver('1.2.3-rc'))": "a",
    "$A.version == semver('1.10.0+build')": "b",
    "$A.version.major() == 1 && $A.version.minor() == 10 && $A.version.patch() == 0": "b",
    "isSemver('1.0.0') && !isSemver('v1.0') && !isSemver($A.model)": "a",
    "$A.version == '1.10.0'": FAILS,
    "$A.version != '1.10.0'": "a",
    "'1.10.0' == $A.version": NONE,
    "$A.version.isLessThan(semver('v2'))": FAILS,
    "$A.model.isLessThan(semver('2.0.0'))": FAILS,
    # Macros
    "cel.bind(gpu, $A, gpu.fast && gpu.index == 1)": "b",
    "cel.bind(x, 1, cel.bind(y, x + 1, cel.bind(x, y, $A.index + 1 == x)) && x == 1)": "b",
    "cel.bind(unused, $A.absent, true)": "a",
    "cel.bind(gpu, $A, gpu.absent)": FAILS,
    "cel.bind(gpu, $A, gpu.absent) || true": "a",
    "[1, 2].all(n, $A.index < n)": "a",
    "[0, 1].filter(n, n <= $A.index).map(n, n + 1).exists_one(n, n == 2)": "b",
    "$A.fast // a comment\n  && true": "b",
}
"""By the expression, the one of GPUS that a claim gets."""

BEYOND_THE_LIBRARY = [
    "$A.?absent.orValue(0) == 0",
    "$A[?'model'].hasValue()",
    "$A.model.split('-').size() == 2",
    "$A.model in ['Small',]",
    "$A.version == semver('v1.10', true)",
    "$A.index < 0.5",
    r"'\?' == '?'",
    "sets.contains([0, 1], [0])",
    "[0].all(i, n, n == i)",
    "cel.bind(nullable, true, nullable) && cel.bind(trueish, 1, string(trueish) == '1')",
]
"""Kubernetes takes each of these. We must neither refuse one nor give an answer."""

MALFORMED = [
    "device.driver == 'a' &&",
    "device.driver = 'a'",
    "device.driver == 'a",
    "(device.driver == 'a'",
    "device.driver == 'a' and true",
    "device.driver == 'a' & true",
    "device.attributes[gpu.example.com/model] ==",
    "{{ .Values.selector }}",
]

_QUARTERS = [part("whole", memory="80Gi"), *(part(f"q{n}", memory="20Gi") for n in range(4))]
_GPU = {"gpu": {"memory": "80Gi"}}
_CONFIG = [
    {"opaque": {"driver": DRIVER, "parameters": {"sharing": "time"}}},
    {"opaque": {"driver": "other.example.com", "parameters": {"a": 1}}},
]

ROWS = {
    **{text: Row(GPUS, [(1, given)], [spelt_out(text)]) for text, given in SELECTORS.items()},
    "each device once": Row(GPUS, [(3, NONE), (1, "a"), (2, NONE), (1, "b"), (1, NONE)]),
    "every selector": Row(GPUS, [(1, "b")], ["true", spelt_out("$A.fast")]),
    "a later selector is spared": Row(GPUS, [(1, NONE)], ["false", spelt_out("$A.absent")]),
    "a failure on a later device": Row(
        GPUS[::-1],
        [(1, "b"), (1, FAILS)],
        ["device.attributes['pci.example.com'].root == 'pci0'"],
    ),
    "config": Row(GPUS, [(2, "a b")], config=_CONFIG, parameters={"sharing": "none"}),
    "a whole excludes its quarters": Row(_QUARTERS, [(5, NONE), (1, "whole"), (1, NONE)], [], _GPU),
    "quarters exclude their whole": Row(
        _QUARTERS, [(2, "q0 q1"), (3, NONE), (1, "q2"), (1, "q3"), (1, NONE)], counters=_GPU
    ),
    "each counter holds": Row(
        [
            part("a", memory="1", cores="500m"),
            part("b", memory="1", cores="600m"),
            part("c", "other", cores="1"),
            {"name": "d"},
        ],
        [(4, NONE), (3, "a c d")],
        counters={"gpu": {"memory": "2", "cores": "1"}, "other": {"cores": "1"}},
    ),
    "a device that never fits": Row([part("a", memory="81Gi")], [(1, NONE)], counters=_GPU),
    # For a claim's nth device, scheduler 1.34.3 also tests the slice's nth for room. So in no row
    # does another device follow one that is used up, and no claim has more shares than the slice
    # has devices, which makes that scheduler panic.
    "shares": Row([shareable("a", "10G", "4G")], [(1, "a"), (1, "a"), (1, NONE)]),
    "a share of everything": Row([shareable("a", "10G")], [(1, "a"), (1, NONE)]),
    "shares of no capacity": Row(
        [*GPUS[1:], shareable("a")], [(1, "a")] * 3, ["device.allowMultipleAllocations"]
    ),
    "two shares in one claim": Row([shareable("a", "10G", "4G"), shareable("b")], [(2, "a a")]),
    "shares take counters once": Row(
        [part("b", memory="20Gi"), shareable("a", "2", "1") | part("a", memory="60Gi")],
        [(1, "b"), (1, "a"), (1, "a"), (1, NONE)],
        counters=_GPU,
    ),
}
