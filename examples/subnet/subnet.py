"""Summarise IP addresses and networks as the fewest CIDR blocks.

Reads {"networks": [...], "exclude": [...]} on standard input and writes the result to standard output.
"""

from __future__ import annotations

import ipaddress
import json
import sys
from collections.abc import Iterator
from typing import TypedDict

# The first address of a range, and the one after its last.
Span = tuple[int, int]


class Summary(TypedDict):
    """The result. The count is a string because IPv6 counts outgrow most JSON readers' numbers."""

    blocks: list[str]
    address_count: str
    invalid: list[str]


def parse(entries: list[str], invalid: list[str]) -> dict[int, list[Span]]:
    """Group entries by IP version, and add those that are no network to invalid."""
    spans: dict[int, list[Span]] = {4: [], 6: []}
    for entry in entries:
        try:
            network = ipaddress.ip_network(entry.strip(), strict=False)
        except ValueError:
            invalid.append(entry)
            continue
        first = int(network.network_address)
        spans[network.version].append((first, first + network.num_addresses))
    return spans


def subtract(wanted: list[Span], unwanted: list[Span]) -> Iterator[Span]:
    """Yield in order the longest spans that some of wanted covers and none of unwanted does."""
    # One unwanted span outweighs all wanted ones, so a positive sum means "keep".
    changes: dict[int, int] = {}
    for spans, weight in ((wanted, 1), (unwanted, -len(wanted))):
        for first, end in spans:
            changes[first] = changes.get(first, 0) + weight
            changes[end] = changes.get(end, 0) - weight
    cover = 0
    start: int | None = None
    for address in sorted(changes):
        cover += changes[address]
        if cover > 0 and start is None:
            start = address
        elif cover <= 0 and start is not None:
            yield start, address
            start = None


def summarise(networks: list[str], exclude: list[str]) -> Summary:
    """Merge networks and take exclude out. With any invalid entry, give no blocks at all."""
    invalid: list[str] = []
    wanted, unwanted = parse(networks, invalid), parse(exclude, invalid)
    if invalid:
        return {"blocks": [], "address_count": "0", "invalid": invalid}
    blocks: list[str] = []
    count = 0
    for version, address in ((4, ipaddress.IPv4Address), (6, ipaddress.IPv6Address)):
        for first, end in subtract(wanted[version], unwanted[version]):
            count += end - first
            blocks += map(str, ipaddress.summarize_address_range(address(first), address(end - 1)))
    return {"blocks": blocks, "address_count": str(count), "invalid": []}


def main() -> None:
    """Answer one request. The node has already checked it against the manifest's schema."""
    request = json.load(sys.stdin.buffer)
    json.dump(summarise(request["networks"], request.get("exclude", [])), sys.stdout)


if __name__ == "__main__":
    main()
