"""The rules: pure functions of `Evidence`.

The modules here are about API objects, and serve one node and a whole cluster alike. node/ has the
rules that need a node's own machine, and cluster/ has those that compare nodes.
"""
