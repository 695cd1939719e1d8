"""Keeps a subscriber's acknowledgements in place, under a lease, so that rollouts can wait for it."""

import http.client
import itertools
import json
import os
import sys
import threading
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

TTL_SECONDS = 15
RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 3


def authorized(url: str) -> urllib.request.Request:
    """Returns a request with the token from WAYPOST_TOKEN, if there is one."""
    request = urllib.request.Request(url)
    if token := os.environ.get("WAYPOST_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token.strip()}")
    return request


class Acks:
    """Sends acknowledgements from a thread of its own, so that an outage never holds the program up."""

    def __init__(self, subscriber: str, prefix: str, endpoints: list[str]) -> None:
        self._subscriber = subscriber
        self._prefix = prefix
        self._endpoints = itertools.cycle(endpoints)
        self._endpoint = next(self._endpoints)
        self._lease: str | None = None
        # The acks by section: those that should be in place, and those that are.
        self._wanted: dict[str, Any] = {}
        self._sent: dict[str, Any] = {}
        self._applied: dict[str, int] = {}
        self._changed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def send(self, versions: dict[str, int], error: str | None) -> None:
        """Acknowledges these versions. With an error, it refuses those that differ from the last that were applied."""
        # The prefix has an ack too, which tells a rollout to expect an answer for a new section below it.
        versions = {self._prefix: 0, **versions}
        if error is None:
            self._applied = versions
        wanted = {}
        for name in {*versions, *self._applied}:
            version = versions.get(name, 0)
            ack = {"version": version, "meta": {"stages": True, "prefix": name == self._prefix}}
            if error is not None and self._applied.get(name) != version:
                ack["error"] = error
            if name and name.split("/")[0] != "acks":
                wanted[name] = ack
        self._wanted = wanted
        self._changed.set()

    def withdraw(self) -> None:
        """Removes the acks now. If that fails, they go when the lease ends."""
        try:
            if self._lease:
                self._call("DELETE", f"leases/{self._lease}")
        except (OSError, http.client.HTTPException) as error:
            print(f"cannot withdraw the acks: {error}", file=sys.stderr)

    def _call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        request = authorized(f"{self._endpoint}/v1/{path}")
        request.method = method
        if body is not None:
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "application/json")
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            answer: dict[str, Any] = json.load(response)
            return answer

    def _sync(self) -> None:
        """Takes or renews the lease, and writes the acks that differ."""
        if self._lease:
            self._call("POST", f"leases/{self._lease}/renew")
        else:
            self._sent = {}
            self._lease = self._call("POST", "leases", {"ttl_ms": TTL_SECONDS * 1000})["id"]
        wanted = self._wanted
        for name in {**wanted, **self._sent}:
            path = "sections/" + urllib.parse.quote(f"acks/{name}/{self._subscriber}")
            if name not in wanted:
                self._call("DELETE", path)
                del self._sent[name]
            elif wanted[name] != self._sent.get(name):
                # Until the answer comes, it is unknown which ack is in place.
                self._sent[name] = None
                self._call("PUT", f"{path}?lease={self._lease}", wanted[name])
                self._sent[name] = wanted[name]

    def _run(self) -> None:
        pause: float | None = None
        last_error = None
        while True:
            self._changed.wait(pause)
            self._changed.clear()
            try:
                self._sync()
                pause = TTL_SECONDS / 3
                last_error = None
            except (OSError, http.client.HTTPException) as error:
                if isinstance(error, urllib.error.HTTPError) and error.code == 404:
                    self._lease = None
                if str(error) != last_error:
                    print(f"cannot acknowledge: {error}", file=sys.stderr)
                last_error = str(error)
                self._endpoint = next(self._endpoints)
                pause = RETRY_SECONDS
