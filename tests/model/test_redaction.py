"""A secret is masked however a program spells it, and other text is left as it is."""

import base64
import json
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.goflags import parse_flags
from pluginwatcher.model.redaction import conceal, conceal_variables, redacting
from pluginwatcher.model.text import printable, quote

VALUE = 'hünter "2" <\\>?/'
JWT = "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2lnbmF0dXJl"


def shown(text, *values, limit=1500):
    with redacting():
        conceal((value.encode(), "<K>") for value in values)
        return printable(text, limit)


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "spelling",
    [
        VALUE,
        in_base64(VALUE),
        json.dumps(VALUE)[1:-1],
        json.dumps(VALUE, ensure_ascii=False)[1:-1],
        r"hünter \"2\" \u003c\\\u003e?/",
        repr(VALUE)[1:-1],
        repr(VALUE.encode())[2:-1],
        urllib.parse.quote(VALUE, safe=""),
        urllib.parse.quote_plus(VALUE),
        urllib.parse.quote(VALUE),
        urllib.parse.quote(urllib.parse.quote(VALUE)),
        json.dumps(json.dumps(VALUE)[1:-1])[1:-1],
        r"h\303\274nter \"2\" <\\>?\/",
        "[104 195 188 110 116 101 114 32 34 50 34 32 60 92 62 63 47]",
    ],
)
def test_each_usual_spelling_is_masked(spelling):
    assert shown(f"a {spelling} b", VALUE) == "a <K> b"


@pytest.mark.parametrize("user", ["u:", "us:", "use:"])
def test_a_value_inside_a_longer_base64_text(user):
    left, right = shown(in_base64(f"{user}correct-horse\n"), "correct-horse").split("<K>")
    assert len(left) <= 6 and len(right) <= 4


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("hunter2\n", "is hunter2.", "is <K>."),
        ("123", "PIN=123, pid 41234", "PIN=<K>, pid 41234"),
        ("user", "user has no username", "<K> has no username"),
        ("hunter2", "xhunter2x", "x<K>x"),
        ("73914", "pin=\x1b[1m73914 ?pin%3D73914", r"pin=\x1b[1m<K> ?pin%3D<K>"),
        ('50%41"x', r'"50%41\"x"', '"<K>"'),
        ("Hunter2xyzw==", "not defined: -Hunter2xyzw", "not defined: -<K>"),
        ("--Hunter2xyz", "not defined: -Hunter2xyz", "not defined: -<K>"),
        ("Hunter//2xyz/", "mount it at /Hunter/2xyz", "mount it at /<K>"),
        ("kubernetes", "kubernetes.io/hostname", "kubernetes.io/hostname"),
        ("csi", "/csi/csi.sock", "/csi/csi.sock"),
        ("28", "line 28", "line 28"),
        ("[a]\npassword = correct horse\n", "tried correct horse!", "tried <K>!"),
        (r'{"passphrase": "ab\"cdefgh12"}', 'tried ab"cdefgh12', "tried <K>"),
        ("AKIA1:S3fsSecretHalf", "tried S3fsSecretHalf", "tried <K>"),
        ("app:Hunter2Dsn@tcp(db:3306)/x", "tried Hunter2Dsn", "tried <K>"),
        ("true", "it is true", "it is true"),
        ("1", "status 1", "status 1"),
        ("", "anything", "anything"),
        ("-----BEGIN\nMIIEvQIBADAN\n-----END\n", "key: MIIEvQIBADAN", "key: <K>"),
        ('[Global]\nuser = "a"\npassword = "x y z!"\n', "login x y z! failed", "login <K> failed"),
        ('{"host": "nas.local", "apiKey": "k-42"}', "nas.local k-42", "nas.local <K>"),
        ("postgres://app:s3cr3t@db/x", "bad password s3cr3t", "bad password <K>"),
    ],
)
def test_short_values_and_parts_of_files(value, text, expected):
    assert shown(text, value) == expected


@given(
    st.text(st.characters(codec="utf-8"), min_size=1), st.lists(st.sampled_from("jpu"), max_size=3)
)
def test_no_escaping_hides_a_value(middle, steps):
    escapes = {"j": json.dumps, "p": ascii, "u": urllib.parse.quote}
    text = value = f"QQ{middle}QQ"
    for step in steps:
        text = escapes[step](text)
    assert "QQ" not in shown(text, value, limit=100_000)


def test_a_flag_that_is_the_start_of_a_secret_is_not_named():
    with redacting():
        conceal([(b"Hunter=2xyz", "<K>")])
        [error] = parse_flags(["--Hunter=2xyz"], {}).errors
    assert error.message == "flag provided but not defined: -<K>"


def test_overlapping_values_leave_nothing_of_either():
    assert shown("abcdefghij", "abcdefg", "defghij") == "<K>"


def test_a_mask_never_spells_a_secret_and_is_not_masked_again():
    with redacting():
        conceal([(b"password", "<Secret key password>"), (b"84736251", "<Secret key PIN>")])
        once = printable("password, token=84736251")
        assert printable(once) == once == "***, token=<Secret key PIN>"


@given(st.integers(0, 120), st.integers(10, 100))
def test_no_cut_shows_a_part_of_a_secret(place, limit):
    for secret in ("Q" * 30, f"Bearer {'Q' * 30}"):
        result = shown(
            f"{'.' * place}{secret}{'.' * 50}", "Q" * 30 * (len(secret) == 30), limit=limit
        )
        assert "Q" not in result and len(result) <= limit


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"sent {JWT} twice", "sent *** twice"),
        ("Authorization: Bearer abc123def456", "Authorization: Bearer ***"),
        ("map[Authorization:[Basic dXNlcjpwYXNz]]", "map[Authorization:[Basic ***]]"),
        ("dial https://app:hunter2@nas/x", "dial https://app:***@nas/x"),
        ("--api-token=abcdefghij --v=2", "--api-token=*** --v=2"),
        ('{"password": "abcdefghij"}', '{"password": "***"}'),
        ("token: abcdef.0123456789abcdef", "token: ***"),
        ("--token abcdef.0123456789abcdef --v 2", "--token *** --v 2"),
        ("Authorization: token ghp_abcdefgh", "Authorization: token ***"),
        ('{"token":["abcdefghij"]}', '{"token":["***"]}'),
        (r'"{\"token\": \"abcdefghij\"}"', r'"{\"token\": \"***\"}"'),
        ("the flag --token requires a value", None),
        ("open /run/secrets/token: permission denied", None),
        ("Bearer authentication failed", None),
        ("--token=/var/run/secrets/token --password=$(PASSWORD)", None),
        ("automountServiceAccountToken: false", None),
        ("unix:///csi/csi.sock and http://localhost:9809/a@b", None),
    ],
)
def test_a_token_is_known_by_its_form(text, expected):
    assert printable(text) == (expected or text)


def test_a_variable_is_known_by_its_name():
    env = {"CI_JOB_TOKEN": "glcbt-abc", "TOKEN_FILE": "in-a-file", "API_KEY": "/etc/a/key"}
    with redacting():
        conceal_variables(env)
        assert printable(" ".join(env.values())) == "*** in-a-file /etc/a/key"


def test_values_are_masked_in_errors_and_forgotten_with_the_last_block():
    with redacting():
        with redacting():
            conceal([(b"hunter2", "<K>")])
        assert (quote("hunter2"), str(SetupError("a hunter2"))) == ('"<K>"', "a <K>")
    assert printable("hunter2") == "hunter2"
