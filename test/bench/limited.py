"""Gateways with a RateLimit that is seen to apply, since one that does not would look cheap."""

import contextlib
from typing import Any

from harness.client import Client
from harness.objects import Object
from load import chat, request
from proxies import fairgate, rate_limit
from rig import BrokenRun, Rig, Server

TENANT = "X-Tenant"


def seen_to_limit(server: Server, probe: str) -> Server:
    with contextlib.closing(Client(server.url)) as client:
        client.send(probe.encode())
        reply = client.reply()
    if not any("ratelimit" in name.lower() for name, _ in reply.fields):
        raise BrokenRun(f"the RateLimit left no header on a reply of status {reply.status}")
    return server


def limited(rig: Rig, upstream: Server, store: Object | None = None, **spec: Any) -> Server:
    server = fairgate(rig, upstream, rate_limit(**spec), store=store)
    return seen_to_limit(server, request(headers={TENANT: "probe"}))


def metering(rig: Rig, upstream: Server) -> Server:
    """Its token budget is never spent, and its seats are never all taken."""
    budget = rate_limit(per=["user"], tokens={"limit": 2_000_000_000, "period": "1s"})
    server = fairgate(rig, upstream, budget, protocol="inference", seats=10_000)
    return seen_to_limit(server, chat(32, 1))
