"""However requests end, and on however many threads, every seat comes back exactly once."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.gateway import ANY_PORT
from harness.objects import TRUST_LOOPBACK, backend, caller, level, schema, settings
from harness.wire import Closed, Wire

SEATS = 4
UPSTREAM_ENDINGS = {
    "reply": lambda call: call.reply(),
    "large": lambda call: call.reply(body=bytes(300_000)),
    "last": lambda call: call.reply(fields={"Connection": "close"}),
    "stream": lambda call: (call.start_stream(), call.send_chunk(b"event"), call.finish()),
    "cut": lambda call: (call.start_stream(), call.wire.close()),
    "close": lambda call: call.wire.close(),
    "reset": lambda call: call.wire.reset(),
    "garbage": lambda call: call.finish(b"garbage\r\n\r\n"),
    "silence": lambda call: None,
}


def end_as_asked(call):
    UPSTREAM_ENDINGS[call.request["X-Ending"]](call)


def end_at_random(gateway, tls, seed):
    """Makes one request, and returns its status if the client stayed to see it."""
    chance = random.Random(seed)
    fields = caller(chance.choice("abc"), "team")
    fields.append(("X-Ending", chance.choice([*UPSTREAM_ENDINGS, *["reply"] * 4])))
    method, target, body = chance.choice(
        [
            ("GET", "/api/v1/pods", None),
            ("GET", "/api/v1/pods?watch=1", None),
            ("POST", "/api/v1/pods", b"{}"),
            ("POST", "/api/v1/pods", bytes(100_000)),
        ]
    )
    leave = chance.choice([None, None, None, Wire.close, Wire.reset])
    if "watch" in target and ("X-Ending", "silence") in fields:
        leave = Wire.reset  # nothing else would end it
    with (
        contextlib.suppress(Closed, ConnectionError),
        contextlib.closing(gateway.connect(tls)) as client,
    ):
        client.start(method, target, fields, body)
        if not leave:
            return client.reply().status
        time.sleep(chance.random() / 50)
        leave(client)
    return None


@pytest.mark.parametrize("threads", ["1", pytest.param("4", marks=pytest.mark.threaded)])
@pytest.mark.parametrize(
    ("protocol", "secure"), [("kubernetes", False), ("inference", False), ("kubernetes", True)]
)
def test_no_ending_leaks_a_seat(serve, new_upstream, authority, protocol, secure, threads):
    upstream = new_upstream(authority.server() if secure else None)
    upstream.handler = end_as_asked
    trust = {"tls": {"caFile": authority.file}} if secure else {}
    listener = {"address": ANY_PORT} | ({"tls": authority.files()} if secure else {})
    queuing = {"queues": 4, "handSize": 1, "queueLengthLimit": 3}
    gateway = serve(
        backend(
            upstream.url,
            protocol=protocol,
            seats=SEATS,
            maxQueueWait="50ms",
            timeout="100ms",
            **trust,
        ),
        level("narrow", 10_000, queuing, borrowingLimitPercent=0),
        schema("narrow", "team"),
        settings(
            listeners=[listener],
            authentication=TRUST_LOOPBACK,
            bounds={"requestBufferBytes": 65536, "replyBufferBytes": 65536},
        ),
        *["--threads", threads],
    )
    tls = authority.client() if secure else None
    with ThreadPoolExecutor(12) as pool:
        outcomes = [pool.submit(end_at_random, gateway, tls, seed) for seed in range(400)]
        while not outcomes[-1].done():
            assert gateway.metrics().apf("current_executing_seats") <= SEATS
            gateway.admin("/debug/api_priority_and_fairness/dump_requests?includeRequestDetails=1")
            time.sleep(0.1)
    statuses = Counter(outcome.result() for outcome in outcomes)
    assert {200, 502} <= statuses.keys() <= {200, 429, 502, 504, None}, statuses
    gateway.wait_until(seats=0)
    assert gateway.metrics().apf("current_executing_requests") == 0


@pytest.mark.threaded
def test_across_threads_seats_are_never_exceeded_and_replies_never_mixed(serve, upstream):
    lock, running, peak = threading.Lock(), 0, 0

    def echo(call):
        nonlocal running, peak
        with lock:
            running += 1
            peak = max(peak, running)
        time.sleep(0.002)
        with lock:
            running -= 1
        call.reply(body=call.body())

    def converse(user):
        client = gateway.connect()
        for turn in range(40):
            body = f"{user} {turn}".encode()
            assert client.start("POST", "/", caller(user), body).reply().body == body

    upstream.handler = echo
    gateway = serve(
        backend(upstream.url, seats=SEATS),
        settings(authentication=TRUST_LOOPBACK),
        *["--threads", "4"],
    )
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(converse, [f"user-{number}" for number in range(16)]))
    assert 1 < peak <= SEATS
    assert len(gateway.access_log(16 * 40)) == 16 * 40


@pytest.mark.threaded
def test_sigterm_lets_running_and_queued_requests_finish(serve, upstream):
    gateway = serve(backend(upstream.url, seats=1), "--threads", "4")
    idle = gateway.connect()
    clients = [gateway.start() for _ in range(3)]
    gateway.wait_until(seats=1, waiting=2)
    gateway.process.terminate()
    assert idle.read_to_close() == b""
    assert clients[0].is_silent()
    for _ in clients:
        upstream.take().reply()
    assert [client.reply().status for client in clients] == [200] * 3
    for client in clients:
        client.close()
    assert gateway.process.wait(10) == 0
    assert len(gateway.access_log(3)) == 3


@pytest.mark.threaded
def test_the_drain_timeout_ends_what_is_left(serve, upstream):
    gateway = serve(
        backend(upstream.url, seats=1), settings(drainTimeout="200ms"), "--threads", "4"
    )
    for _ in range(3):
        gateway.start()
    gateway.wait_until(seats=1, waiting=2)
    gateway.process.terminate()
    assert gateway.process.wait(10) == 0
