"""Thousands of slow or oversized requests from one address, at a gateway with little memory."""

import contextlib
import re
import resource
from collections import Counter
from pathlib import Path

import pytest

from harness import http2
from harness.client import Client, request
from harness.objects import backend, settings
from harness.waiting import wait_for
from harness.wire import Closed

FLOOD = 2000
CONNECTIONS = 300
HEADROOM = 96 << 20  # Less than any flood would take if it were let in.
HOG = "127.0.0.3"
CHAT = "/v1/chat/completions"
PROMPT = b'{"model": "m", "messages": [], "padding": "%b"}' % (b"x" * 100_000)


@pytest.fixture
def capped(serve, upstream):
    """No timeout comes to its aid, so every refusal is made at once or never."""
    upstream.answer_all()
    patient = dict.fromkeys(["head", "stall", "idle"], "1h")
    bounds = {"connections": CONNECTIONS, "bufferBytes": "16Mi"}
    gateway = serve(backend(upstream.url, seats=8), settings(bounds=bounds, timeouts=patient))
    if not gateway.is_sanitized:  # A sanitizer maps memory as it likes.
        status = Path(f"/proc/{gateway.process.pid}/status").read_text()
        cap = (int(re.search(r"VmData:\s*(\d+)", status)[1]) << 10) + HEADROOM
        resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (cap, cap))
    return gateway


def assert_a_newcomer_is_served(gateway):
    with contextlib.closing(Client(gateway.url, source="127.0.0.2")) as client:
        assert client.start("POST", CHAT, body=PROMPT).reply().status == 200


def upload(target, length, sent):
    return request("POST", target, {"Content-Length": str(length)}) + bytes(sent)


def fate_of(client):
    """The status of its reply, or what else has become of it."""
    try:
        return "held" if client.is_silent(0.001) else client.read_head().status
    except Closed:
        return "closed"


# What each connection sends, and what becomes of it if there is room.
FLOODS = {
    "slow heads": (b"GET / HTTP/1.1\r\nName: " + b"x" * 55_000, "held"),
    "large heads": (request(fields={"Name": "x" * 70_000}), 431),
    "promised bodies": (upload(CHAT, 30 << 20, 1), "held"),
    "slow bodies": (upload("/", 3 << 20, 200_000), "held"),
    "large bodies": (upload(CHAT, 1 << 30, 100_000), 413),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_of_connections_is_refused_while_another_caller_is_served(capped, upstream, flood):
    data, fate = FLOODS[flood]
    hogs = []
    for count in range(1, FLOOD + 1):
        hogs.append(hog := capped.connect(source=HOG))
        with contextlib.suppress(ConnectionError):
            hog.send(data)
        if count % 100 == 0:
            assert_a_newcomer_is_served(capped)

    seen = Counter(map(fate_of, hogs))
    assert seen[fate] > 0
    assert seen["held"] <= CONNECTIONS + 32
    assert set(seen) <= {fate, 429, "closed"}
    assert len(upstream.calls) == FLOOD // 100


@pytest.mark.parametrize(("head", "body"), [(55_000, 0), (0, 32_000)], ids=["heads", "bodies"])
def test_a_flood_of_slow_streams_is_refused_while_another_caller_is_served(capped, head, body):
    streams = []
    with contextlib.ExitStack() as stack:
        for _ in range(2 * FLOOD // 100):
            connection = stack.enter_context(contextlib.closing(http2.connect(capped.url)))
            for _ in range(100):
                streams.append(connection.start("POST", CHAT, {"name": "x" * head}, end=False))
                streams[-1].send_until_blocked(bytes(body))
            connection.round_trip()
            assert_a_newcomer_is_served(capped)

        def refusals():
            return Counter(each.head().refusal for each in streams if each.blocks)

        wait_for(lambda: refusals().total() > len(streams) - 500, "most to be refused")
        assert set(refusals()) == {(429, "unavailable")}


def test_slow_streams_give_up_their_connection_to_another_address(serve, upstream, connect2):
    gateway = serve(backend(upstream.url), settings(bounds={"connections": 2}))
    whole, slow = connect2(gateway), connect2(gateway)
    for connection in (whole, slow):
        connection.start("POST", end=False)
        connection.round_trip()
    answered, call = whole.start(), upstream.take()
    assert gateway.get().status == 429
    upstream.answer_all()
    assert_a_newcomer_is_served(gateway)
    slow.wait_until_closed()
    call.reply()
    assert answered.whole().status == 200
