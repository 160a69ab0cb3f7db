"""Gateways with a RateLimit that is seen to apply, since one that does not would look cheap."""

import contextlib
import ssl
from typing import Any

from harness.client import Client
from harness.objects import Object
from load import chat, request
from proxies import NEVER_REACHED, PLAIN_PATH, fairgate, rate_limit
from rig import BrokenRun, Rig, Server

AMPLE: Object = {"per": ["user"], "requests": {"limit": NEVER_REACHED, "period": "1s"}}


def limit_fields(server: Server, probe: str) -> dict[str, str]:
    """What the reply to this request says of limits, by the fields' names in lower case."""
    trusting = ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with contextlib.closing(Client(server.url, trusting if server.tls else None)) as client:
        client.send(probe.encode())
        reply = client.read_head()
    return {name.lower(): value for name, value in reply.fields if "ratelimit" in name.lower()}


def seen_to_limit(server: Server, probe: str) -> Server:
    if not limit_fields(server, probe):
        raise BrokenRun("the RateLimit left no header on a reply")
    return server


def limited(
    rig: Rig, upstream: Server, *objects: Object, limit: Object = AMPLE, **options: Any
) -> Server:
    """By default each user has a limit on requests, which is never reached."""
    server = fairgate(rig, upstream, rate_limit(**limit), *objects, **options)
    return seen_to_limit(server, request(PLAIN_PATH))


def metering(rig: Rig, upstream: Server, **options: Any) -> Server:
    """Its token budget is never spent, and its seats are never all taken."""
    budget = rate_limit(per=["user"], tokens={"limit": 2_000_000_000, "period": "1s"})
    server = fairgate(rig, upstream, budget, protocol="inference", seats=10_000, **options)
    return seen_to_limit(server, chat(32, 1))
