"""Writes a case of kubeconfigs.py to disk, and tells what its servers then saw."""

import json
from contextlib import contextmanager

from tests.kube import servers
from tests.kube.servers import ROOT, b64
from tests.kube.transport.kubeconfigs import CA_DATA, without_removed

PROXY_VARIABLES = [
    f(f"{n}_proxy") for n in ("http", "https", "all", "no") for f in (str, str.upper)
]


class Prepared:
    """A case's files and environment, and the servers that they lead to."""

    def __init__(self, case, folder, api, plain, proxy, tls_proxy):
        self._folder, self._apis, self._proxies = folder, (api, plain), (proxy, tls_proxy)
        self._places = {"DIR": folder, "PORT": api.port, "PLAIN": plain.port}
        self._places |= {"PROXY": proxy.port, "TLS_PROXY": tls_proxy.port}
        for each in (api, plain, proxy, tls_proxy):
            each.seen.clear()
        for name, content in case.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(content)
            (folder / name).chmod(0o700 if content.startswith("#!") else 0o600)
        cluster = {"server": "https://127.0.0.1:@PORT@", CA_DATA: b64(ROOT.pem)} | case.cluster
        document = without_removed(servers.document(without_removed(cluster), case.user) | case.top)
        for key, entries in case.unused.items():
            document[key] += entries
        content = case.write(self._filled(document))
        self.path = folder / "kubeconfig"
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.env = self._filled(case.env)
        self.expected = self._filled(case.sees)

    def _filled(self, value):
        text = json.dumps(value)
        for name, place in self._places.items():
            text = text.replace(f"@{name}@", str(place))
        return json.loads(text)

    def observed(self):
        """All that is special about the last request, or None if none arrived."""
        if not (requests := [seen for api in self._apis for seen in api.seen]):
            return None
        seen, info = requests[-1], self._folder / "info"
        facts = {
            name.title(): [v.encode("latin-1").decode() for v in seen.headers.get_all(name)]
            for name in seen.headers
            if name.title().startswith(("Authorization", "Impersonate-"))
        }
        facts |= {
            "certificate": seen.certificate,
            "sni": seen.sni,
            "prefix": seen.path.removesuffix("/api/v1/nodes/n"),
            "proxy": next((list(each) for proxy in self._proxies for each in proxy.seen), None),
            "info": info.exists() and json.loads(info.read_text()),
        }
        return {key: value for key, value in facts.items() if value}


@contextmanager
def serving():
    """Gives a function that prepares a case in a folder."""
    with (
        servers.ApiServer() as api,
        servers.ApiServer(tls=False) as plain,
        servers.Proxy(api.port) as proxy,
        servers.Proxy(api.port, tls=True) as tls_proxy,
    ):
        yield lambda case, folder: Prepared(case, folder, api, plain, proxy, tls_proxy)
