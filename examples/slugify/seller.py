"""Sells text.slugify. The node checks the input and takes the payment before it calls this."""

import json
import os
import re
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def slugify(title: str) -> str:
    letters = "".join(c for c in unicodedata.normalize("NFKD", title) if not unicodedata.combining(c))
    return "-".join(re.findall(r"[^\W_]+", letters.lower()))


class Service(BaseHTTPRequestHandler):
    def do_OPTIONS(self) -> None:  # The node's health check.
        self.send_response_only(204)
        self.end_headers()

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.log_message("paid by %s", self.headers["Hanse-Payer"])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"slug": slugify(order["title"])}).encode())


ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Service).serve_forever()
