"""Runs the named rows on a real node, and prints each one's evidence as a line of JSON.

scripts/jail.sh --node python -m tests.e2e.node ROW...
"""

import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict

from tests.e2e.node.real_node import real_node
from tests.e2e.node.table import ROWS
from tests.e2e.node.trial import Trial

_AT_ONCE = 12


def result_of(cluster, row):
    try:
        return {"row": row.name, "evidence": asdict(Trial(cluster, row).run())}
    except Exception:
        return {"row": row.name, "error": traceback.format_exc()}


def main(names):
    rows = [ROWS[name] for name in names]
    images = [image for row in rows for image in row.container_images.values()]
    with real_node(images) as node, ThreadPoolExecutor(_AT_ONCE) as pool:
        for done in as_completed([pool.submit(result_of, node.cluster, row) for row in rows]):
            print(json.dumps(done.result()), flush=True)


main(sys.argv[1:])
