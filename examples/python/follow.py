#!/usr/bin/env python3
"""Follows sections over server-sent events, with nothing but the standard library.

    follow.py PREFIX URL...

It prints all that it holds, as one line of JSON, after each snapshot and commit. When a member fails it
resumes on the next, from its cursor. WAYPOST_TOKEN may hold a token.
"""

import http.client
import itertools
import json
import os
import random
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from typing import Any

HEARTBEAT_SECONDS = 2


def events(lines: Iterable[bytes]) -> Iterator[dict[str, str]]:
    """The fields of each event. One that is cut short is never given."""
    fields: dict[str, str] = {}
    for line in lines:
        if line == b"\n":
            yield fields
            fields = {}
        elif line.endswith(b"\n"):
            name, _, value = line[:-1].decode().partition(": ")
            fields[name] = value


class Follower:
    """The sections under a prefix, as they were at `cursor`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.cursor: str | None = None
        self.sections: dict[str, Any] = {}

    def stream(self, endpoint: str) -> Iterator[None]:
        """Yields after each change, until the member says bye or fails."""
        query = {"prefix": self.prefix, "heartbeat": f"{HEARTBEAT_SECONDS}s"}
        request = urllib.request.Request(f"{endpoint}/v1/watch?{urllib.parse.urlencode(query)}")
        if self.cursor:
            request.add_header("Last-Event-ID", self.cursor)
        if token := os.environ.get("WAYPOST_TOKEN"):
            request.add_header("Authorization", f"Bearer {token.strip()}")
        pages: dict[str, Any] = {}
        # A live member is never silent for longer than the heartbeat.
        with urllib.request.urlopen(request, timeout=3 * HEARTBEAT_SECONDS) as response:
            for event in events(response):
                kind, data = event.get("event"), json.loads(event.get("data", "null"))
                if kind == "snapshot":
                    if data["page"] == 0:
                        pages = {}
                    pages.update((section["name"], section["value"]) for section in data["sections"])
                    if data["more"]:
                        continue
                    self.sections = pages
                elif kind == "commit":
                    for change in data["changes"]:
                        if change["op"] == "put":
                            self.sections[change["name"]] = change["value"]
                        else:
                            del self.sections[change["name"]]
                self.cursor = event.get("id", self.cursor)
                if kind in ("snapshot", "commit"):
                    yield

    def follow(self, endpoints: list[str]) -> Iterator[None]:
        """Yields after each change, for ever. It raises a refusal that another try would meet too."""
        for endpoint in itertools.cycle(endpoints):
            try:
                yield from self.stream(endpoint)
            except (OSError, http.client.HTTPException) as error:
                if isinstance(error, urllib.error.HTTPError) and error.code in (400, 401, 403):
                    raise
                print(f"{endpoint}: {error}", file=sys.stderr)
            # So that the watchers of a dead member do not all return at once.
            time.sleep(random.uniform(0, 0.5))


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit("usage: follow.py PREFIX URL...")
    follower = Follower(sys.argv[1])
    try:
        for _ in follower.follow(sys.argv[2:]):
            print(json.dumps({"cursor": follower.cursor, "sections": follower.sections}), flush=True)
    except urllib.error.HTTPError as refusal:
        sys.exit(refusal.read().decode())


if __name__ == "__main__":
    main()
