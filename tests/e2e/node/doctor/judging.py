"""Compares a report of `doctor` with the table. Live runs and recordings are judged alike."""

import re

from tests.e2e.node.doctor.table import PLANTS, VIEWS, present_in


def mistakes(phase, view, status, report):
    """Each way in which the report, or the exit status, is not what the phase's plants call for."""
    plants, others = present_in(phase), list(report["findings"])
    for plant in plants:
        for expected in plant.expected(view):
            found = [each for each in others if _is_it(each, plant, expected)]
            others = [each for each in others if each not in found]
            if len(found) != 1 and (found or not expected.is_late):
                yield f"{plant.name}: {len(found)} findings of {expected.rule}, and not one"
            for each in found:
                yield from (f"{plant.name}: {m}: {each}" for m in _flaws(each, plant, expected))
    yield from (f"no plant accounts for {each}" for each in others if each["severity"] != "info")
    if "node" in VIEWS[view]:
        is_node_sound = not any(_has_error(each, view) for each in plants if each.undo)
        for plant in plants:
            flaws = _row_flaws(report["plugins"], plant, view, is_node_sound)
            yield from (f"{plant.name}: {each}" for each in flaws)
    if status != (due := _status(plants, view)):
        yield f"the exit status is {status}, and not {due}"


def _is_it(found, plant, expected):
    subject = re.search(expected.subject or _whole(plant.name), found["subject"])
    return found["rule"] == expected.rule and subject


def _flaws(found, plant, expected):
    # Without this, a word of the plant's name could pass for a word of the cause.
    message, fix = (found[key].replace(plant.name, "<row>") for key in ("message", "fix"))
    if found["severity"] != expected.severity:
        yield f"it is no {expected.severity}"
    yield from (f"it does not say {p!r}" for p in expected.says if not re.search(p, message))
    yield from (f"the fix lacks {p!r}" for p in expected.fix if not re.search(p, fix))
    yield from (f"it says {p!r}" for p in expected.never if re.search(p, f"{message} {fix}"))
    if not expected.subject:
        yield from (f"it names {name}" for name in PLANTS if re.search(_whole(name), message + fix))


def _row_flaws(table, plant, view, is_node_sound):
    keys = "name", "pod", "socket"
    rows = [row for row in table if re.search(_whole(plant.name), str([row[k] for k in keys]))]
    if len(rows) != plant.row_count:
        yield f"{len(rows)} rows, and not {plant.row_count}: {rows}"
    if rows and is_node_sound and any(row["has_error"] for row in rows) != _has_error(plant, view):
        yield f"has_error is wrong in {rows}"
    if plant.breaks:
        links = [link for row in rows for link in row["chain"] if link["link"] == plant.breaks]
        if all(link["state"] == "ok" for link in links):
            yield f"the link {plant.breaks} is said to be ok"
        if _has_error(plant, view) and plant.breaks not in [row["broken_at"] for row in rows]:
            yield f"it does not break first at {plant.breaks}: {rows}"


def _has_error(plant, view):
    return any(each.severity == "error" for each in plant.expected(view))


def _status(plants, view):
    if any(_has_error(plant, view) for plant in plants):
        return 1
    return 2 if any(each.is_unjudged for plant in plants for each in plant.expected(view)) else 0


def _whole(name):
    return rf"(?<![a-z-]){name}(?![a-z])"
