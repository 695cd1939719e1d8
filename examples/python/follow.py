#!/usr/bin/env python3
"""Follows sections over server-sent events, with nothing but the standard library.

    follow.py [--cache FILE] [--ack NAME] [--check COMMAND] PREFIX URL...

It prints all that it holds, as one line of JSON, after each snapshot and commit. When a member fails it
resumes on the next, from its cursor. WAYPOST_TOKEN may hold a token.

If the group loses its data and is founded anew, it keeps what it holds until the prefix has unleased
data again. To accept the new group as it is, delete the cache and restart it.
"""

import argparse
import http.client
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterable, Iterator
from typing import Any

from acks import Acks, authorized

HEARTBEAT_SECONDS = 2
# A restore or a recovery numbers its commits from the Unix time in milliseconds, and a new group from 1.
FIRST_RESTORED_COMMIT = 10**12
CANDIDATES = "@candidates/"
CANDIDATE_FIELDS = {"version", "base", "subscribers", "everyone"}
NEVER_STAGED = ("acks", "clusters", "drains", "services")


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


def staged_for(subscriber: str | None, stored: dict[str, Any]) -> dict[str, Any]:
    """Returns the sections that a subscriber should use: the current ones, or the candidates of a rollout that it is in."""
    sections = {name: section for name, section in stored.items() if not name.startswith(CANDIDATES)}
    if subscriber is None:
        return sections
    candidates = {}
    for name, section in stored.items():
        value = section["value"]
        if name.startswith(CANDIDATES) and isinstance(value, dict) and value.keys() >= CANDIDATE_FIELDS:
            candidates[name.removeprefix(CANDIDATES)] = {**value, "version": value["version"] or section["version"]}
    # A write to one staged section voids all the candidates that were staged with it.
    overtaken = {
        candidate["version"]
        for name, candidate in candidates.items()
        if sections.get(name, {}).get("version", 0) != candidate["base"]
    }
    for name, candidate in candidates.items():
        if candidate["version"] not in overtaken and (candidate["everyone"] or subscriber in candidate["subscribers"]):
            sections.pop(name, None)
            if "value" in candidate:
                sections[name] = candidate
    return sections


class Follower:
    """The values of the sections under a prefix, as they were at `cursor`."""

    def __init__(self, prefix: str, subscriber: str | None = None) -> None:
        self.prefix = prefix.removesuffix("/")
        self.subscriber = subscriber
        self.cursor: str | None = None
        self.sections: dict[str, Any] = {}
        self.versions: dict[str, int] = {}
        self._had_unleased = False
        # What the group holds now, with each section's lease. It is ahead of `sections` while that is kept.
        self._latest: dict[str, Any] = {}
        self._latest_cursor: str | None = None

    def _adopt(self, cursor: str) -> bool:
        """Makes the latest state current, unless a new group's lack of data would pass for a deletion."""
        epoch, commit = cursor.split("-")
        is_new_group = not (self.cursor or epoch).startswith(epoch) and int(commit) < FIRST_RESTORED_COMMIT
        has_unleased = any("lease" not in section for section in self._latest.values())
        if is_new_group and self._had_unleased and not has_unleased:
            print(f"the new group {epoch} has no data under the prefix; keeping the old copy", file=sys.stderr)
            return False
        self.cursor, self._had_unleased = cursor, has_unleased
        sections = staged_for(self.subscriber, self._latest)
        self.sections = {name: section["value"] for name, section in sections.items()}
        self.versions = {name: section["version"] for name, section in sections.items()}
        return True

    def _prefixes(self) -> list[str]:
        if self.subscriber and self.prefix and self.prefix.split("/")[0] not in NEVER_STAGED:
            return [self.prefix, CANDIDATES + self.prefix]
        return [self.prefix]

    def save(self, path: str) -> None:
        """Replaces the cache atomically. Only its owner can read it."""
        with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path) or ".", delete=False) as draft:
            json.dump({"prefixes": self._prefixes(), "cursor": self.cursor, "sections": self._latest}, draft)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, path)

    def load(self, path: str) -> bool:
        """Starts from the cache, and returns whether there is one that can be used."""
        try:
            with open(path, encoding="utf-8") as file:
                saved = json.load(file)
            if saved["prefixes"] != self._prefixes():
                raise ValueError("it holds other prefixes")
            self._latest, self._latest_cursor = saved["sections"], saved["cursor"]
        except FileNotFoundError:
            return False
        except (OSError, ValueError, KeyError, TypeError) as error:
            print(f"ignoring the cache {path}: {error}", file=sys.stderr)
            return False
        print(f"starting from the cache, at cursor {saved['cursor']}", file=sys.stderr)
        return self._adopt(saved["cursor"])

    def stream(self, endpoint: str) -> Iterator[None]:
        """Yields after each change, until the member says bye or fails."""
        query = {"prefix": self._prefixes(), "heartbeat": f"{HEARTBEAT_SECONDS}s"}
        request = authorized(f"{endpoint}/v1/watch?{urllib.parse.urlencode(query, doseq=True)}")
        if self._latest_cursor:
            request.add_header("Last-Event-ID", self._latest_cursor)
        pages: dict[str, Any] = {}
        # A live member is never silent for longer than the heartbeat.
        with urllib.request.urlopen(request, timeout=3 * HEARTBEAT_SECONDS) as response:
            for event in events(response):
                kind, data = event.get("event"), json.loads(event.get("data", "null"))
                if kind == "snapshot":
                    if data["page"] == 0:
                        pages = {}
                    pages.update((section["name"], section) for section in data["sections"])
                    if data["more"]:
                        continue
                    self._latest = pages
                elif kind == "commit":
                    for change in data["changes"]:
                        if change["op"] == "put":
                            self._latest[change["name"]] = change
                        else:
                            del self._latest[change["name"]]
                self._latest_cursor = event.get("id", self._latest_cursor)
                if kind in ("snapshot", "commit") and self._adopt(event["id"]):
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


def apply(follower: Follower, check: str | None) -> str | None:
    """Puts the sections to use, which here is to print them. Returns the reason if they are refused."""
    line = json.dumps({"cursor": follower.cursor, "sections": follower.sections})
    if check and (
        status := subprocess.run(["sh", "-c", check], input=line.encode(), stdout=sys.stderr, check=False).returncode
    ):
        return f"the check failed with status {status}"
    print(line, flush=True)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the sections under a prefix, and again after each change.")
    parser.add_argument("--cache", metavar="FILE", help="save the last good sections here, and start from them")
    parser.add_argument(
        "--ack", metavar="NAME", help="acknowledge as this subscriber, and take part in staged rollouts"
    )
    parser.add_argument("--check", metavar="COMMAND", help="must pass for new sections, which it gets as its input")
    parser.add_argument("prefix", metavar="PREFIX")
    parser.add_argument("endpoints", metavar="URL", nargs="+")
    options = parser.parse_args()

    follower = Follower(options.prefix, options.ack)
    acks = Acks(options.ack, follower.prefix, options.endpoints) if options.ack else None
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    from_cache = [None] if options.cache and follower.load(options.cache) else []
    try:
        for _ in itertools.chain(from_cache, follower.follow(options.endpoints)):
            error = apply(follower, options.check)
            if error:
                print(error, file=sys.stderr)
            elif options.cache:
                follower.save(options.cache)
            if acks:
                acks.send(follower.versions, error)
    except urllib.error.HTTPError as refusal:
        sys.exit(refusal.read().decode())
    finally:
        if acks:
            acks.withdraw()


if __name__ == "__main__":
    main()
