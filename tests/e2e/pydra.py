"""The network driver of kubernetes-pydra, which `make e2e` installs in a venv of its own."""

from tests.support import CHECKOUT

PYTHON = CHECKOUT / ".tools/pydra/bin/python"
PYDRA = ["env", "-u", "KUBERNETES_SERVICE_HOST", PYTHON, "-m", "pydra.plugins.network.driver"]
PYDRA_ENV = {
    "SOCKET_PATH": "{root}/plugins/dra.sock",
    "REGISTRATION_SOCKET_PATH": "{registry}/dra.net-reg.sock",
    "CDI_DIR": "{cdi}",
    "NODE_NAME": "{node_name}",
    "KUBECONFIG": "{kubeconfig}",
}
