"""Makes mutants: copies of a sound object with one change, whose place the schema chooses."""

import json
from collections import defaultdict
from dataclasses import dataclass
from random import Random

from tests.e2e.mutants.openapi import places
from tests.e2e.mutants.values import OF_EACH_TYPE, Values

GONE = object()


@dataclass(frozen=True)
class Mutant:
    original: dict
    changed: dict
    sort: str
    edits: dict
    """The new value at each path. A field that has moved has two."""

    def __str__(self):
        edits = (
            f"{'.'.join(map(str, path))} {'removed' if new is GONE else f'= {json.dumps(new)}'}"
            for path, new in self.edits.items()
        )
        return f"{self.original['kind']} {self.original['metadata']['name']}: {', '.join(edits)}"


class Mutator:
    """Each sort of change is a method, which gives its edits for a place if it has any."""

    def __init__(self, api, objects, seed):
        self._random = Random(seed)
        self._objects = [
            (each, list(places(each, api.of_kind(each["apiVersion"], each["kind"]))))
            for each in objects
        ]
        self._values = Values(self._random, (p for _, found in self._objects for p in found))
        # Any schema refuses the last three sorts, so they prove little and are kept rare.
        self._shares = {
            self.add_field: 30,
            self.odd_value: 20,
            self.remove: 12,
            self.borrow_value: 8,
            self.enumeration: 6,
            self.near_miss: 5,
            self.add_item: 5,
            self.repeat_item: 4,
            self.change_type: 4,
            self.rename: 4,
            self.misplace: 2,
        }

    def mutants(self, count):
        """Distinct mutants. A larger object has more of them, though not in proportion."""
        sizes = [len(found) ** 0.7 for _, found in self._objects]
        made = {json.dumps(each): None for each, _ in self._objects}
        for change in self._random.choices(list(self._shares), self._shares.values(), k=count):
            for _ in range(1000):
                [(original, found)] = self._random.choices(self._objects, sizes)
                if edits := change(self._place(found), found):
                    changed = _edited(original, edits)
                    if (text := json.dumps(changed)) not in made:
                        made[text] = Mutant(original, changed, change.__name__, edits)
                        break
        return list(filter(None, made.values()))

    def _place(self, found):
        """Each field is as likely as any other, however many list items have it.

        Only apiVersion and kind are less so, since hardly any change to them is taken.
        """
        by_field = defaultdict(list)
        for place in found:
            by_field[place.field].append(place)
        weights = [0.1 if field in (("apiVersion",), ("kind",)) else 1 for field in by_field]
        return self._random.choice(*self._random.choices(list(by_field.values()), weights))

    def add_field(self, place, found):
        if place.schema.type != "structure":
            return None
        absent = [key for key in place.schema.fields if key not in place.value]
        # Without this, the few fields that a small structure lacks would be added far too often.
        if self._random.randrange(20) >= len(absent):
            return None
        key = self._random.choice(absent)
        return {(*place.path, key): self._values.new(place.schema.fields[key], key)}

    def odd_value(self, place, found):
        return place.path and {place.path: self._values.odd(place.schema)}

    def remove(self, place, found):
        return place.path and {place.path: GONE}

    def borrow_value(self, place, found):
        """The value of another field of its type, by preference of one with the same name."""
        alike = [
            other
            for other in found
            if (other.schema.type, other.schema.name) == (place.schema.type, place.schema.name)
            and other.value != place.value
        ]
        if not alike or place.schema.type in ("array", "boolean"):
            return None
        namesakes = [other for other in alike if other.name == place.name]
        chosen = namesakes if namesakes and self._random.random() < 0.6 else alike
        return {place.path: self._random.choice(chosen).value}

    def enumeration(self, place, found):
        words = place.schema.enumeration or (
            place.value in place.schema.words and place.schema.words
        )
        return words and {place.path: self._random.choice(words)}

    def near_miss(self, place, found):
        if not isinstance(place.value, str):
            return None
        if not place.schema.enumeration and self._random.random() < 0.7:
            return None
        word = self._random.choice(place.schema.enumeration or [place.value])
        return {place.path: self._values.near_miss(word)}

    def add_item(self, place, found):
        if place.schema.type not in ("array", "map"):
            return None
        new = self._values.new(place.schema.element, place.name)
        key = len(place.value) if place.schema.type == "array" else self._values.key(place.name)
        return {(*place.path, key): new}

    def repeat_item(self, place, found):
        is_list = place.schema.type == "array" and place.value
        return is_list and {(*place.path, len(place.value)): self._random.choice(place.value)}

    def change_type(self, place, found):
        others = [each for each in OF_EACH_TYPE if type(each) is not type(place.value)]
        return place.path and {place.path: self._random.choice(others)}

    def rename(self, place, found):
        if place.path[-1:] != (place.name,):
            return None
        return {
            place.path: GONE,
            (*place.path[:-1], self._values.near_miss(place.name)): place.value,
        }

    def misplace(self, place, found):
        """A field moves to the structure above its own, or into one beside it."""
        parent = place.path[:-1]
        homes = [
            other.path
            for other in found
            if other.schema.type == "structure"
            and other.path != place.path
            and parent
            and (other.path in (parent[:-1], parent[:-2]) or other.path[:-1] == parent)
        ]
        if not homes or place.path[-1] != place.name:
            return None
        return {place.path: GONE, (*self._random.choice(homes), place.name): place.value}


def _edited(original, edits):
    copy = json.loads(json.dumps(original))
    for (*path, last), new in edits.items():
        holder = copy
        for key in path:
            holder = holder[key]
        if new is GONE:
            del holder[last]
        elif isinstance(holder, list):
            holder[last : last + 1] = [json.loads(json.dumps(new))]
        else:
            holder[last] = json.loads(json.dumps(new))
    return copy
