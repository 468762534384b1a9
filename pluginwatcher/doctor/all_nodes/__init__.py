"""`doctor --all-nodes`: the diagnosis of every node, from the API server alone.

inventory.py reads each list once, and keeps a few facts of each object. The rules turn those into
problems, each on one node, and problems.py joins the problems that share a cause into one finding.
"""
