"""Draws values by their type in the schema. Nothing here knows a field of Kubernetes."""

from collections import defaultdict

ODD_STRINGS = (
    *("", " ", "a", "A", "0", "7", "-1", "*", ".", "..", "/", "%", "50%", "None", "true", "ü"),
    *("two words", " padded ", "Capital", "under_score", "-dash", "dash-", "1st", "a--b", "a=b"),
    *("dotted.name", "dot.", "a..b", "a:b", "a,b", "line\n", "$(NAME)", "a/b/c", "../up", "..data"),
    *("/absolute/path", "/a/../b", "relative/path", "example.com/name", "Example.com/Name"),
    *("kubernetes.io/name", "system-name", "192.0.2.1", "192.0.2.0/24", "2001:db8::1"),
    *("https://example.com/path", *("x" * length for length in (15, 16, 52, 53, 63, 64, 253, 254))),
)
NUMBERS = (
    *(-(2**31), -1, 0, 1, 2, 10, 30, 31, 100, 101, 511, 512, 599, 600, 644, 30000, 65535, 65536),
    *(10**9, 10**9 + 1, 2**31 - 1),
)
ODD = {
    "boolean": (True, False),
    "int32": (*NUMBERS, 2**31),
    "int64": (*NUMBERS, 2**31, 2**32, 2**32 + 1, 2**63 - 1),
    "double": (-1, 0, 0.5, 1e9),
    "int-or-string": (
        *NUMBERS[1:10],
        65536,
        "0%",
        "1%",
        "100%",
        "101%",
        "-1%",
        "1",
        "http",
        "Http",
    ),
    "quantity": (0, 1, -1, 0.5, "0", "1m", "1500m", "-1Mi", "1Ki", "3Mi", "1Ti", "1e3", "1MB", "x"),
    "byte": ("", "e30=", "dGV4dA==", "dGV4dA", "plain text"),
    "date-time": ("2024-02-29T12:00:00Z", "2024-02-29T12:00:00+01:00", "2024-02-29", ""),
    "any": ({}, {"key": "value"}, [], "text", 1),
}
PLAIN = {
    "int32": (1, 2, 10, 1000),
    "int64": (1, 2, 10, 1000),
    "int-or-string": (1, 80),
    "quantity": (1, "2Mi", "1Gi"),
    "byte": ("dGV4dA==",),
    "date-time": ("2024-02-29T12:00:00Z",),
    "any": ({"key": "value"},),
}
OF_EACH_TYPE = ("text", "1", "true", 1, 1.5, True, [], ["text"], {}, {"key": "value"}, None)


class Values:
    def __init__(self, random, places):
        """`places` are those of the sound manifests, whose strings and keys are used again."""
        self._random = random
        self._strings, self._keys = defaultdict(list), defaultdict(list)
        for place in places:
            if place.schema.type == "string":
                self._strings[place.name].append(place.value)
            elif place.schema.type == "map":
                self._keys[place.name] += place.value

    def odd(self, schema):
        """A value of the right type, at or past a boundary."""
        if schema.type in ("array", "map", "structure"):
            return [] if schema.type == "array" else {}
        return self._random.choice(ODD.get(schema.type, ODD_STRINGS))

    def near_miss(self, word):
        at = self._random.randrange(len(word) or 1)
        dropped, doubled = word[:at] + word[at + 1 :], word[: at + 1] + word[at:]
        other_case = word[:1].swapcase() + word[1:]
        return self._random.choice((word.lower(), word.upper(), other_case, dropped, doubled))

    def key(self, name):
        likely = self._keys[name] or ("key", "example.com/key")
        return self._random.choice(likely if self._random.random() < 0.6 else ODD_STRINGS)

    def new(self, schema, name, depth=0):
        """A whole value for the field of this name. It is mostly plausible, to get past the first
        of the server's checks and reach the others."""
        random = self._random
        if schema.type == "structure":
            share = min(0.6, 2 / len(schema.fields)) if depth < 6 else 0
            return {
                key: self.new(each, key, depth + 1)
                for key, each in schema.fields.items()
                if random.random() < (0.95 if key in schema.required else share)
            }
        if schema.type == "array":
            return [
                self.new(schema.element, name, depth + 1) for _ in range(random.choice((1, 1, 2)))
            ]
        if schema.type == "map":
            return {self.key(name): self.new(schema.element, name, depth + 1)}
        if random.random() < (0.15 if depth else 0.4):
            return self.odd(schema)
        if schema.type != "string":
            return random.choice(PLAIN.get(schema.type) or ODD[schema.type])
        likely = [each for each in (self._strings[name], schema.words) if each]
        return random.choice(schema.enumeration or random.choice([*likely, ["example"]]))
