"""Tests for subnet.py."""

import ipaddress
import json
import random
import subprocess
import sys
import unittest

import subnet


def addresses(networks: list[str]) -> set[ipaddress.IPv4Network]:
    """List every address as a network of its own."""
    return {one for network in networks for one in ipaddress.IPv4Network(network, strict=False).subnets(new_prefix=32)}


class SubnetTest(unittest.TestCase):
    def test_command(self) -> None:
        request = {"networks": ["10.0.0.0/24", "10.0.1.0/24", "2001:db8::/32"], "exclude": ["10.0.1.128/25"]}
        output = subprocess.check_output([sys.executable, subnet.__file__], input=json.dumps(request).encode())
        blocks = ["10.0.0.0/24", "10.0.1.0/25", "2001:db8::/32"]
        self.assertEqual(json.loads(output), {"blocks": blocks, "address_count": str(384 + 2**96), "invalid": []})

    def test_invalid_entry_gives_no_blocks(self) -> None:
        summary = subnet.summarise(["10.0.0.0/8"], ["10.0.0.256"])
        self.assertEqual(summary, {"blocks": [], "address_count": "0", "invalid": ["10.0.0.256"]})

    def test_agrees_with_sets_of_addresses(self) -> None:
        dice = random.Random(1)
        for _ in range(200):
            entries = [f"10.0.0.{dice.randrange(256)}/{dice.randint(25, 32)}" for _ in range(10)]
            split = dice.randint(0, 10)
            networks, exclude = entries[:split], entries[split:]
            kept = addresses(networks) - addresses(exclude)
            summary = subnet.summarise(networks, exclude)
            self.assertEqual(summary["blocks"], [str(block) for block in ipaddress.collapse_addresses(kept)])
            self.assertEqual(summary["address_count"], str(len(kept)))


if __name__ == "__main__":
    unittest.main()
