"""`pluginwatcher check`: runs a plugin in sandboxes, records what happens, and judges that.

suite/ has the checks. The other modules are the engine, which knows none of them.
"""
