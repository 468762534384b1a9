"""The lines that name a crash, for the shapes of output that each runtime prints."""

import pytest

from pluginwatcher.model.output import Transcript, shown
from pluginwatcher.model.redaction import conceal, redacting

LOGS = "I0102 10:00:00.000001 1 main.go:10] starting\nI0102 10:00:00.000002 1 main.go:11] serving\n"
GOROUTINE = """
goroutine 7 gp=0xc000002380 m=nil [select, 2 minutes]:
example.com/driver.(*Server).Run(0xc0000a4000, {0x9a1f20?, 0xc000?})
\t/src/server.go:41 +0x1d fp=0xc00005e7e0 sp=0xc00005e7c8 pc=0x46f53d
panic({0x7add20?, 0xb68b00?})
\t/usr/local/go/src/runtime/panic.go:860 +0x13a
...12 frames elided...
created by main.main in goroutine 1
\t/src/main.go:9 +0x13f9
"""
ABORT = "SIGABRT: abort\nPC=0x40d00e m=0 sigcode=0\n"
REGISTERS = "\nrax    0x0\nr15    0xffffffffffffffff\nrflags 0x212\ngs     0x0\n"
GLOG = "F0102 10:00:01.000000 1 main.go:20] cannot open the device"
GLOG_CRASH = f"{GLOG}\n{GOROUTINE * 900}{ABORT}{GOROUTINE * 900}{REGISTERS}"
SIGNAL = "[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x6fdb1e]"
OPTIONS = "  -endpoint string\n    \twhere to listen\n" * 400
AT = "    at open (/app/a.js:1:31)\n    at node:internal/main/run_main_module:28:49"
JAVA_AT = "\tat a.B.main(B.java:1)\n\tat java.base/a.C.invoke0(Native Method)\n" * 500
NODE = "\n\nNode.js v20.1.0\n"
RUST = "thread 'main' (81) panicked at src/main.rs:6:36:"
NOTE = "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace\n"
BACKTRACE = "stack backtrace:\n   0: rust_begin_unwind\n      at /rustc/a.rs:6:5\n   1: a::main\n"
GROUP = """  + Exception Group Traceback (most recent call last):
  |   File "/a.py", line 2, in <module>
  |     asyncio.run(main())
  | ExceptionGroup: in a TaskGroup (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "/a.py", line 9, in serve
    |     bind()
    | OSError: no device
    +------------------------------------
"""


def traceback(exception, function="<module>"):
    frames = f'  File "/a.py", line 2, in {function}\n    run()\n    ^^^^^\n'
    return f"Traceback (most recent call last):\n{frames}{exception}\n"


FATAL_LINES = [
    GLOG,
    'time="2026-01-02T10:00:00Z" level=fatal msg="cannot open"',
    "FATA[0000] cannot open",
    "10:00AM FTL cannot open",
    '{"error":"no device","level":"fatal","msg":"cannot open"}',
]
CRASHES = {
    **{line[:12]: (f"{line}\n", [line]) for line in FATAL_LINES},
    "panic": (f"panic: boom\n{GOROUTINE}exit status 2\n", ["panic: boom"]),
    "panic again": (
        f"panic: one [recovered]\n\tpanic: two\n{SIGNAL}\n{GOROUTINE}",
        ["panic: one [recovered]", "panic: two", SIGNAL],
    ),
    "fatal error": (
        f"fatal error: stack overflow\n\nruntime stack:{GOROUTINE * 50}",
        ["fatal error: stack overflow"],
    ),
    "glog": (GLOG_CRASH, [GLOG]),
    "abort in C": (
        f"free(): invalid pointer\n{ABORT}{GOROUTINE}{REGISTERS}",
        ["free(): invalid pointer", "SIGABRT: abort"],
    ),
    "zap": (
        "2026-01-02T10:00:00Z\tFATAL\tm.go:2\tno\nmain.main\n\t/m.go:2\nruntime.main\n\t/p.go:9\n",
        ["2026-01-02T10:00:00Z FATAL m.go:2 no"],
    ),
    "long JSON": (
        f'{{"a":"{"x" * 300}","error":"no device","level":"fatal","msg":"cannot open"}}\n',
        ['{"level": "fatal", "msg": "cannot open", "error": "no device"}'],
    ),
    "colours": ("\x1b[31mFATA\x1b[0m[0000] no\x1b[K\r\n", ["FATA[0000] no"]),
    "flag": (
        f"flag provided but not defined: -x\nUsage of /driver:\n{OPTIONS}",
        ["flag provided but not defined: -x"],
    ),
    "cobra": (
        f'Error: unknown flag: --x\nUsage:\n  d [flags]\n\nFlags:\n{OPTIONS}\nUse "d help".\n',
        ["Error: unknown flag: --x"],
    ),
    "python": (traceback("queue.Empty"), ["queue.Empty"]),
    "chained": (
        f"{traceback('KeyError: 1')}\nDuring handling of the above exception, another exception "
        f"occurred:\n\n{traceback('OSError: two')}",
        ["OSError: two"],
    ),
    "several lines": (traceback("ValueError: one\ntwo"), ["ValueError: one", "two"]),
    "long message": (
        traceback("ValidationError: 20 errors" + "\nsize\n  required" * 20),
        ["ValidationError: 20 errors", "size", "required"],
    ),
    "group": (GROUP, ["ExceptionGroup: in a TaskGroup (1 sub-exception)", "OSError: no device"]),
    "argparse": ("usage: d [-h]\n         [--a A]\nd: error: no --x\n", ["d: error: no --x"]),
    "faulthandler": (
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x7f (most recent call first):\n"
        '  File "/a.py", line 4 in <module>\n\nExtension modules: grpc (total: 1)\n',
        ["Fatal Python error: Segmentation fault"],
    ),
    "exit handler": (f"{traceback('OSError: x')}INFO shutting down\n", ["OSError: x"]),
    "destructor": (
        f"{traceback('OSError: x')}Exception ignored in: <f>\n{traceback('TypeError: y', 'f')}",
        ["OSError: x"],
    ),
    "node": (
        f"/a.js:1\n  throw er;\n  ^\n\nError: listen EACCES\n{AT} {{\n  code: 'EACCES'\n}}{NODE}",
        ["Error: listen EACCES"],
    ),
    "node cause": (
        f"TypeError [ERR_X]: one\n{AT} {{\n  [cause]: Error: two\n{AT}\n}}{NODE}",
        ["TypeError [ERR_X]: one", "[cause]: Error: two"],
    ),
    "node value": (
        f"/a.js:1\nthrow 'oops'\n^\noops\n(Use `node --trace-uncaught`){NODE}",
        ["oops"],
    ),
    "rust": (f"\n{RUST}\nno device\n{NOTE}", [RUST, "no device"]),
    "rust, second panic": (f"\n{RUST}\nno device\n", [RUST, "no device"]),
    "rust backtrace": (f"{RUST}\nno device\n{BACKTRACE}{NOTE}", [RUST, "no device"]),
    "old rust": (
        f"thread 'main' panicked at 'no device', a.rs:1:2\n{NOTE}",
        ["thread 'main' panicked at 'no device', a.rs:1:2"],
    ),
    "rust join": (
        f"thread 'w' panicked at a.rs:1:2:\nbroke\n{NOTE}{RUST}\nan `Err` value: Any {{ .. }}\n",
        ["thread 'w' panicked at a.rs:1:2:", "broke"],
    ),
    "anyhow": (
        f"Error: cannot start\n\nCaused by:\n    denied\n\n{BACKTRACE.capitalize()}",
        ["Error: cannot start", "denied"],
    ),
    "java": (
        f'Exception in thread "main" a.BException: one\n{JAVA_AT}Caused by: a.C: two\n{JAVA_AT}'
        f"Caused by: a.D: three\n{JAVA_AT}\t... 3 more\n",
        ['Exception in thread "main" a.BException: one', "Caused by: a.D: three"],
    ),
}
SURVIVED = {
    "python": f"ERROR:root:will retry\n{traceback('ValueError: survived', 'retry')}",
    "go": f"2026/01/02 10:00:00 http: panic serving @: survived{GOROUTINE}",
    "recovered": f"panic: survived\ngoroutine 1 [running]:\nruntime/debug.Stack(){GOROUTINE}",
    "node": f"Error: survived\n{AT}\n",
    "rust": f"thread 'worker' panicked at a.rs:1:2:\nsurvived\n{NOTE}",
    "java": f"java.io.IOException: survived\n{JAVA_AT}",
}


def transcript(text, lines_at_once=1000):
    found, lines = Transcript(), text.split("\n")[:-1]
    for start in range(0, len(lines), lines_at_once):
        found.add(lines[start : start + lines_at_once])
    return found


@pytest.mark.parametrize("shape", CRASHES)
def test_the_cause_is_found_and_is_among_the_shown_lines(shape):
    text, words = CRASHES[shape]
    found = transcript(LOGS * 500 + text)
    assert found.last_words() == words
    around = found.around_cause(20)
    assert len(around) == 20
    assert shape == "long JSON" or words[0] in " ".join(" ".join(around).split())


@pytest.mark.parametrize("earlier", SURVIVED)
@pytest.mark.parametrize("shape", [each for each in CRASHES if each != "glog"])
def test_an_error_that_was_survived_does_not_hide_the_crash(earlier, shape):
    text, words = CRASHES[shape]
    assert transcript(SURVIVED[earlier] + text).last_words() == words


@pytest.mark.parametrize("earlier", SURVIVED)
@pytest.mark.parametrize("last", ["2026/01/02 10:00:00 cannot bind", "the backend is gone"])
def test_nor_does_it_hide_a_plain_last_line(earlier, last):
    assert transcript(f"{SURVIVED[earlier]}{last}\n").last_words() == [last]


@pytest.mark.parametrize(
    ("text", "unfinished", "words"),
    [
        ("", "", []),
        ("\n \n", "", []),
        ("a\nb\n\nc\n-----\n", "d", ["b", "c", "d"]),
        ("usage: d [-h]\n", "", ["usage: d [-h]"]),
        ("", "x" * 300, ["x" * 247 + "..."]),
        ("##[error]\0\n", "", [r"\x23#[error]\x00"]),
    ],
)
def test_otherwise_the_last_three_meaningful_lines_are_given(text, unfinished, words):
    assert transcript(text).last_words(unfinished) == words


def test_earlier_lines_can_be_left_out():
    assert transcript(f"{GLOG}\nbye\n").last_words(since=1) == ["bye"]


@pytest.mark.parametrize(
    "line", ["hun\x1b[1mter22", "hun\x1b[2Kter22", "hun\x1b]0;title\x07ter22", "\x1b[hunter22"]
)
def test_no_terminal_code_lets_a_secret_through(line):
    with redacting():
        conceal([(b"hunter22", "***")])
        texts = [shown(line), *transcript(f"panic: {line}\n").last_words()]
    assert [("ter22" in text, "x1b" in text) for text in texts] == [(False, False)] * 2


def test_a_panic_is_found_above_a_stack_in_a_form_that_we_do_not_know():
    assert transcript("panic: nil map\n" + "main.go:7\n" * 30).last_words() == ["panic: nil map"]
