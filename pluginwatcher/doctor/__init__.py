"""`doctor` and `monitor`: diagnosis of a live node, by looking only.

import-linter keeps this package from the engine, the publisher and whatever else can write. Its
one RPC is in getinfo.py, which is not even imported without --get-info.
"""
