"""How a request gets to the API server: the kubeconfig, credentials, proxies and back-off.

No message from this package quotes a token, a password, a key or an exec plugin's output.
"""
