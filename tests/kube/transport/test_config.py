"""Each kubeconfig of the table works as it says, or is refused with the name of the field."""

import pytest

from pluginwatcher.kube.client import ApiError, Reader, connect
from pluginwatcher.kube.kinds import NODES
from pluginwatcher.kube.transport.address import parse_server, proxy_from
from pluginwatcher.model.errors import SetupError
from tests.kube.transport.kubeconfigs import CASES
from tests.kube.transport.prepared import PROXY_VARIABLES, serving


@pytest.fixture(scope="module")
def prepare():
    with serving() as function:
        yield function


@pytest.mark.parametrize("name", CASES)
async def test_a_kubeconfig(name, prepare, tmp_path, monkeypatch, capfd):
    case, warnings, refusal = CASES[name], [], ""
    prepared = prepare(case, tmp_path)
    for variable in PROXY_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    for variable, value in prepared.env.items():
        monkeypatch.setenv(variable, value)
    try:
        async with connect(prepared.path, warnings.append) as connection:
            await Reader(connection).get(NODES, "n")
    except (SetupError, ApiError) as error:
        assert isinstance(error, SetupError) or error.is_misconfigured, error
        refusal = str(error)
    assert case.refused in refusal if case.refused else not refusal
    assert prepared.observed() == (None if case.refused else prepared.expected)
    assert [case.warned in each for each in warnings] == [True] * bool(case.warned), warnings
    assert "SECRET" not in "".join([refusal, *warnings, *capfd.readouterr()])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "current-context is not set"),
        (b"- SECRET", "the document must be a mapping"),
        (b"a: \xff SECRET", "not valid YAML"),
        (b"a: !!int SECRET", "not valid YAML"),
        (b"a: !!bool SECRET", "not valid YAML"),
        (b"[" * 200 + b"]" * 200, "100 levels"),
        (
            b"a0: &a0 {x: y}\n"
            + b"".join(b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n + 1, n + 1, n, n) for n in range(50)),
            "1,000,000 values",
        ),
        (b" " * (17 << 20), "larger than 16 MiB"),
    ],
    ids=range(8),
)
async def test_a_file_that_is_no_kubeconfig(tmp_path, content, message):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(SetupError, match=message) as raised:
        async with connect(tmp_path / "config"):
            pass
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "entry", "is_direct"),
    [
        ("a.example.com", "example.com", True),
        ("a.example.com", ".EXAMPLE.com", True),
        ("a.example.com", "*.example.com:443", True),
        ("example.com", "*.example.com", False),
        ("localhost", "", True),
        ("[::1]", "", True),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("10.0.0.1", ".0.1,fd00::/8", False),
    ],
)
def test_no_proxy(host, entry, is_direct):
    environ = {"HTTPS_PROXY": "proxy:3128", "NO_PROXY": entry}
    assert (proxy_from(environ, parse_server(f"https://{host}", "server")) is None) is is_direct
