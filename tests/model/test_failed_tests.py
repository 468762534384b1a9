"""A test runner's failures are found, however much output follows them."""

import pytest

from pluginwatcher.model.failed_tests import FailedTests

NOISE = "".join(f"step {number} passed\n" for number in range(5000))
RULE = "-" * 30
GINKGO_2 = f"""{RULE}
\x1b[38;5;9m• [FAILED] [0.002 seconds]\x1b[0m
Node Service [It] should refuse an empty ID

  Timeline >>
  STEP: connecting
  [FAILED] in [It] - /node.go:130
  << Timeline

  [FAILED] Expected an error
      <nil>: nil
{RULE}
"""
RUNNERS = {
    "ginkgo 2": (
        GINKGO_2,
        [
            "• [FAILED] [0.002 seconds]",
            "Node Service [It] should refuse an empty ID",
            "  [FAILED] Expected an error",
            "      <nil>: nil",
        ],
    ),
    "ginkgo 1": (
        f"• Failure [0.001 seconds]\nNode Service\n\n  Expected an error\n{RULE}\n",
        ["• Failure [0.001 seconds]", "Node Service", "  Expected an error"],
    ),
    "go test": (
        "--- FAIL: TestA (0.00s)\n    a_test.go:8: got 1\nFAIL\n",
        ["--- FAIL: TestA (0.00s)", "    a_test.go:8: got 1"],
    ),
    "go test -v": (
        "=== RUN   TestA\n    a_test.go:8: got 1\nnoise\n--- FAIL: TestA (0.00s)\n",
        ["    a_test.go:8: got 1", "--- FAIL: TestA (0.00s)"],
    ),
    "pytest": (
        "____ test_a ____\n\n    def test_a():\n>       f()\n_ _ _ _\nE       assert 1 == 2\n\n"
        "a.py:2: AssertionError\n---- Captured stdout call ----\nE noise\n",
        ["____ test_a ____", ">       f()", "E       assert 1 == 2", "a.py:2: AssertionError"],
    ),
}


def excerpt(text):
    found, lines = FailedTests(), text.splitlines()
    for start in range(0, len(lines), 700):
        found.add(lines[start : start + 700])
    return found.excerpt("the end")


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_failure_in_the_middle_of_a_long_output(runner):
    text, failure = RUNNERS[runner]
    lines = excerpt(NOISE + text + NOISE)
    assert lines[: lines.index("...")] == failure
    assert lines[-2:] == ["step 4999 passed", "the end"]


def test_many_failures_fit_in_60_lines():
    lines = excerpt(GINKGO_2 * 500)
    assert (len(lines), lines[0], lines[-1]) == (60, "• [FAILED] [0.002 seconds]", "the end")


def test_a_short_output_is_shown_whole():
    assert excerpt("a\n--- FAIL: TestA\nb\n") == ["a", "--- FAIL: TestA", "b", "the end"]
