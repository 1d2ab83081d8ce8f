"""Python's side of the interoperability tests: run.py prove|cheat|verify FOLDER COUNT.

Each step appends one line for each job to a file in FOLDER, and skips the lines already there.
"""

import sys
from itertools import islice
from pathlib import Path

from cheats import Cheater
from desk import Desk, Record, append_record, read_records
from prompts import jobs


def main(step: str, folder: Path, count: int) -> None:
    target = folder / f"{step}.jsonl"

    def pending(source: list[Record]) -> list[Record]:
        return list(islice(source, len(list(read_records(target))), count))

    if step == "prove" and (todo := pending([{"job": job} for job in jobs()])):
        desk = Desk()
        for record in todo:
            append_record(target, record | {"payload": desk.prove(record["job"])})
    if step == "cheat" and (todo := pending(list(read_records(folder / "prove.jsonl")))):
        cheater = Cheater()
        for record in todo:
            cheats = cheater.payloads(record["job"], record["payload"])
            append_record(target, {"job": record["job"], "cheats": cheats})
    if step == "verify" and (todo := pending(list(read_records(folder / "hanse.jsonl")))):
        desk = Desk()
        for record in todo:
            append_record(target, {"verdict": desk.verify(record["job"], record["payload"])})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
