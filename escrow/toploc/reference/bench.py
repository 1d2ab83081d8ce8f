"""The torch side of the benchmark.

`bench.py JOB PAYLOAD` gives one verdict, as `hanse toploc verify` does. With no arguments it stays
warm: each line of input is a job, with a payload to verify or else to be proved.
"""

import json
import sys
from pathlib import Path

from desk import Desk

if __name__ == "__main__":
    desk = Desk()
    if len(sys.argv) > 1:
        job, payload = (json.loads(Path(path).read_bytes()) for path in sys.argv[1:])
        print(desk.verify(job, payload))
    else:
        for request in map(json.loads, sys.stdin):
            if "payload" in request:
                print(desk.verify(request["job"], request["payload"]), flush=True)
            else:
                print(len(desk.prove(request["job"])["toploc"]["output_ids"]), flush=True)
