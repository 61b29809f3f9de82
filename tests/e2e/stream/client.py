"""A stream job's HTTP routes, as a user's program calls them."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote

from e2e.stream.jobs import lines


class Client:
    def __init__(self, job, worker=None, timeout=60):
        self.job, self.timeout = job, timeout
        self.address = job.url(worker).removeprefix("http://")

    def request(self, method, path, body=None, headers=None):
        """The reply's status and text."""
        with closing(HTTPConnection(self.address, timeout=self.timeout)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def try_post(self, events, key=None, source="posts", query=""):
        """The reply's status, or None if there was no reply."""
        headers = {"Idempotency-Key": key} if key else {}
        with suppress(OSError, HTTPException):
            return self.request("POST", f"/v1/sources/{source}{query}", lines(events), headers)[0]
        return None

    def post(self, *events, source="posts"):
        status, text = self.request("POST", f"/v1/sources/{source}", lines(events))
        assert status == 200, text

    def get(self, path):
        status, text = self.request("GET", f"/v1/slates/{path}")
        assert status in (200, 404), text
        return json.loads(text) if status == 200 else None

    def slate(self, step, key):
        return self.get(f"{step}/{quote(key, safe='')}")

    def slates(self, step):
        page = self.get(step)
        assert page["next"] is None
        return {slate["key"]: slate["value"] for slate in page["slates"]}
