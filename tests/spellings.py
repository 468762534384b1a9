"""Ways to write YAML, and what kubectl and the API server make of each.

The quick tests hold `lint` to this table, and the end-to-end tests hold the real programs to it.
"""

REFUSED = "refused"

_POD = (
    "apiVersion: v1\nkind: PodTemplate\nmetadata: {name: a}\n"
    "template:\n  spec:\n    containers:\n    - name: a\n      image: a\n"
)
_CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"
_CONTAINER = ("template", "spec", "containers", 0)

# The text that comes before a spelling, and the path at which its value is found.
INTEGER = (
    f"{_POD}    terminationGracePeriodSeconds: ",
    ("template", "spec", "terminationGracePeriodSeconds"),
)
BOOLEAN = (f"{_POD}      stdin: ", (*_CONTAINER, "stdin"))
WORDS = (f"{_POD}      args: ", (*_CONTAINER, "args"))
AMOUNT = (f"{_POD}      resources:\n        limits:\n          cpu: ", ("kind",))
STRING = (f"{_CONFIG_MAP}data:\n  a: ", ("data", "a"))
DATA = (f"{_CONFIG_MAP}data: ", ("data",))
BYTES = (f"{_CONFIG_MAP}binaryData:\n  a: ", ("kind",))
LABELS = (f"{_CONFIG_MAP}  labels: ", ("metadata", "labels"))
ANNOTATION = (f"{_CONFIG_MAP}  annotations:\n    a: ", ("metadata", "annotations", "a"))
TIME = (f"{_CONFIG_MAP}  creationTimestamp: ", ("kind",))
ANY = (
    "apiVersion: apps/v1\nkind: ControllerRevision\nmetadata: {name: a}\nrevision: 1\ndata:\n  a: ",
    ("kind",),
)
AFTER = (_CONFIG_MAP, ("kind",))

_TABLE = {
    INTEGER: {
        "1e1": 10,
        "1.0": 1,
        "1.": 1,
        "+5": 5,
        "1_000": 1000,
        "10e-1": 1,
        ".5e1": 5,
        "0o17": 15,
        "017": 15,
        "0x1F": 31,
        "0X1f": 31,
        "0b11": 3,
        "089": 89,
        "0x_1": 1,
        "!!int '5'": 5,
        "!!float 5": 5,
        "9223372036854775807": 2**63 - 1,
        **dict.fromkeys(("1.5", "1e30", "9223372036854775808", ".inf", ".nan", "1:30"), REFUSED),
        **dict.fromkeys(("'5'", "!!str 5", "! 5", "!own 5", "!!int 1.5", "true", "_1"), REFUSED),
    },
    BOOLEAN: {
        **dict.fromkeys(("y", "Y", "yes", "On", "TRUE", "!!bool 'yes'"), True),
        **dict.fromkeys(("yEs", "'true'", "1", "t", "!!bool 1"), REFUSED),
    },
    STRING: {
        **{each: each for each in ("1:30", "12:30:45", "2025-01-31", "2025-01-31T12:00:00Z")},
        **{each: each for each in ("1.2.3", "1e999", "0x", "0xZ", "=", "<<", "nULL", ".")},
        **{each: each for each in ("inf", "NaN", ".Nan", "._5", "0o8", "0x1p2", "1e", "+")},
        "!!str 5": "5",
        "! 5": "5",
        "!own 5": "5",
        "!!binary aGk=": "hi",
        "~": None,
        "": None,
        **dict.fromkeys(("5", "1.10", "1e3", "0x1F", "1_0", "0b1", "089", "1_0.0_1"), REFUSED),
        **dict.fromkeys(("y", "no", "off", ".inf", "-.INF", ".NaN", "[a]", "{a: b}"), REFUSED),
        **dict.fromkeys(("!!int a", "!!binary a", "!!null a", "!!timestamp a", "-"), REFUSED),
    },
    DATA: {
        "{yes: a, n: b}": {"true": "a", "false": "b"},
        "{on: a, 'on': b}": {"true": "a", "on": "b"},
        "{1: a, 0x1F: b, 017: c, 1_0: d}": {"1": "a", "31": "b", "15": "c", "10": "d"},
        "{1.10: a, 2.0: b, 1e3: c, .inf: d}": {"1.1": "a", "2": "b", "1000": "c", ".inf": "d"},
        "{3.14159265358979: a, 1e-7: b}": {"3.1415927": "a", "1e-07": "b"},
        "{2025-01-31: a}": {"2025-01-31": "a"},
        "{a: b, a: c}": {"a": "c"},
        "{a: 5, a: c}": {"a": "c"},
        "{~: a}": REFUSED,
        "{[a]: b}": REFUSED,
        "!!map {a: b}": {"a": "b"},
        "{path: /right, <<: {path: /wrong}}": {"path": "/wrong"},
        "{<<: {path: /wrong}, path: /right}": {"path": "/right"},
        "{p: x, <<: [{p: a}, {p: b, q: b}]}": {"p": "a", "q": "b"},
        "{<<: {p: a}, p: b, <<: {p: c}}": {"p": "c"},
        "{<<: {p: a, <<: {p: b}}}": {"p": "b"},
        "{<<: ~}": REFUSED,
    },
    WORDS: {"[a, null, b]": ["a", "", "b"], "[a, 1]": REFUSED, "{}": REFUSED, "''": REFUSED},
    LABELS: {
        "{a: null, b: c}": {"b": "c"},
        "{1: a}": {"1": "a"},
        **dict.fromkeys(("{a: 1}", "{a: true}", "{a: 1.0}", "{a: {}}", "[]", "''"), REFUSED),
    },
    ANNOTATION: {"null": "", "'1'": "1", "1": REFUSED, "false": REFUSED, "[a]": REFUSED},
    AMOUNT: {
        **dict.fromkeys(
            ("1", "0.5", "1e3", "0x10", "100m", "' 1 '", "+1", "1.", "5n"), "PodTemplate"
        ),
        **dict.fromkeys(("'1E3'", "1E", "1Ki", ".5Gi", "Mi", ".", "null", "1e-9"), "PodTemplate"),
        **dict.fromkeys(("1K", "1ki", "1MB", "1 Mi", "''", "'0x10'", "1e", "1,5", "true"), REFUSED),
        **dict.fromkeys(("1.2.3", "1e3m", "1e1.5", ".inf", "[1]", "1mi", '"1\\n"'), REFUSED),
    },
    BYTES: {
        **dict.fromkeys(("aGk=", '"aG\\nk=\\r\\n"', "''", "aGl="), "ConfigMap"),
        **dict.fromkeys(("aGk", "aG k=", "a-_=", "aGk=aGk=", "1234"), REFUSED),
    },
    TIME: {
        **dict.fromkeys(
            ("null", "2025-01-31T12:00:00Z", "2025-01-31T12:00:00.5+01:00"), "ConfigMap"
        ),
        **dict.fromkeys(
            ("2025-01-31", "2025-02-31T12:00:00Z", "2025-01-31 12:00:00", "5"), REFUSED
        ),
        "''": REFUSED,
    },
    ANY: {"[1.5, null, {b: y}]": "ControllerRevision", "[.inf]": REFUSED, ".nan": REFUSED},
    AFTER: {
        **dict.fromkeys(("--- # comment", "---\n---\n# nothing", "...", "---   "), "ConfigMap"),
        **dict.fromkeys(
            ("data: null", "unknown: null", "data:\n  a: b\ndata:\n  c: d", "---#a"), "ConfigMap"
        ),
        **dict.fromkeys(("unknown: {}", "Data: {}", "status: {}"), REFUSED),
        "--- {apiVersion: v1, kind: ConfigMap, metadata: {name: b}}": REFUSED,
    },
}

SPELLINGS = [
    (spelling, f"{before}{spelling}\n", path, meaning)
    for (before, path), meanings in _TABLE.items()
    for spelling, meaning in meanings.items()
]
"""Each spelling, a whole manifest that has it, a path in that, and the value there or REFUSED."""
