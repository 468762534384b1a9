"""`doctor` and `monitor`: they diagnose a live node, and change nothing.

import-linter forbids this package to import the manager, the publisher or anything else that can
write. Its only RPC is in getinfo.py, which is imported only with --get-info.
"""
