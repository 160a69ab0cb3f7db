"""Stopping without failing a request, and running out of room for connections."""

import contextlib
import os
import resource
import select
import signal
import time
from pathlib import Path

import pytest

from harness import http2
from harness.client import Client
from harness.objects import backend, settings
from harness.waiting import PATIENCE, wait_for
from harness.wire import Closed

PODS = "/api/v1/namespaces/a/pods"
LONG_DRAIN = settings(drainTimeout="10m")  # so that a test which waits for it fails


def wait_until_closed(gateway):
    def refuses():
        try:
            Client(gateway.url).close()
        except ConnectionError:
            return True
        return False

    wait_for(refuses, "the listener to close")


def is_served(gateway):
    with contextlib.suppress(Closed, OSError), contextlib.closing(Client(gateway.url)) as client:
        return client.start().reply().status == 200
    return False


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_an_idle_gateway_stops_at_once(serve, upstream, stop):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), LONG_DRAIN)
    used, unused = gateway.start(), gateway.connect()
    assert used.reply().status == 200
    gateway.process.send_signal(stop)
    assert gateway.process.wait(PATIENCE) == 0
    assert used.read_to_close() == unused.read_to_close() == b""


def test_readiness_fails_while_a_load_balancer_may_still_send_clients(serve, upstream):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), settings(drainTimeout="9s"))
    assert gateway.admin("/readyz").status == 200
    assert is_served(gateway)
    gateway.process.terminate()
    wait_for(lambda: gateway.admin("/readyz").status == 503, "readiness to fail")
    assert is_served(gateway)
    assert gateway.admin("/livez").status == 200
    assert gateway.metrics().total("fairgate_draining") == 1
    assert gateway.process.wait(PATIENCE) == 0


def test_a_request_that_has_begun_to_arrive_is_served_and_is_the_last(serve, upstream):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), LONG_DRAIN)
    client = gateway.connect()
    client.send(b"POST / HTTP/1.1\r\nHost: a\r\n")
    gateway.process.terminate()
    wait_until_closed(gateway)
    assert client.is_silent(1.5)
    client.send(b"Content-Length: 1\r\n\r\nx")
    reply = client.reply()
    assert (reply.status, reply["Connection"]) == (200, "close")
    assert gateway.process.wait(PATIENCE) == 0


def test_a_slow_client_gets_all_of_a_buffered_reply(serve, upstream):
    upstream.answer_all(body := bytes(3 << 20))
    gateway = serve(backend(upstream.url), LONG_DRAIN)
    client = gateway.start()
    gateway.access_log()
    gateway.process.terminate()
    time.sleep(1.5)  # longer than an idle connection is kept
    assert client.reply().body == body
    assert gateway.process.wait(PATIENCE) == 0


def test_a_stalled_reader_of_the_access_log_does_not_hold_up_the_exit(serve, upstream, tmp_path):
    upstream.answer_all()
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)):
        gateway = serve(backend(upstream.url), "--access-log", pipe)
        with contextlib.closing(Client(gateway.url)) as client:
            for _ in range(300):  # over 1 MiB, which no pipe holds
                client.start("GET", "/" + "a" * 4000).reply()
        gateway.process.terminate()
        assert gateway.process.wait(PATIENCE) == 0


def test_a_second_signal_stops_at_once(serve, upstream):
    gateway = serve(backend(upstream.url), LONG_DRAIN)
    client = gateway.start()
    upstream.take().start_stream()
    assert client.read_head().status == 200
    gateway.process.terminate()
    wait_until_closed(gateway)
    assert client.is_silent()
    gateway.process.send_signal(signal.SIGINT)
    assert gateway.process.wait(PATIENCE) == 0
    with pytest.raises(Closed):
        client.read_chunk()


@pytest.mark.threaded
def test_watches_end_cleanly_and_not_all_at_once(serve, upstream):
    kube = backend(upstream.url, protocol="kubernetes")
    gateway = serve(kube, settings(drainTimeout="6s"), "--threads", "2")
    watches, event = {}, b'{"type": "ADDED"}\n'
    for _ in range(12):
        client = gateway.start("GET", PODS + "?watch=1")
        (call := upstream.take()).start_stream({"Content-Type": "application/json"})
        call.send_chunk(event)
        assert client.read_head().status == 200
        assert client.read_chunked(len(event)) == event
        watches[client.socket] = client
    gateway.process.terminate()

    batches = []
    while watches:
        ready, _, _ = select.select(watches, [], [], PATIENCE)
        batches.append(len(ready))
        for client in map(watches.pop, ready):
            assert client.read_chunk() == b""
            client.close()
    assert max(batches) <= 6
    assert gateway.process.wait(PATIENCE) == 0
    assert "drainTimeout is over" not in gateway.stderr


def test_at_the_bound_a_newcomer_is_told_to_retry_until_there_is_room(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds={"connections": 4}))
    busy = [gateway.start() for _ in range(4)]
    gateway.wait_until(seats=4)
    reply = gateway.get()
    assert (reply.refusal, reply["Retry-After"]) == ((429, "unavailable"), "1")
    assert reply["Connection"] == "close"
    assert "no room for another connection" in reply.json()["error"]["message"]
    assert gateway.metrics().total("fairgate_refused_connections_total") == 1
    upstream.answer_all()
    assert [client.reply().status for client in busy] == [200] * 4
    wait_for(lambda: is_served(gateway), "an idle connection to give way")


@pytest.mark.threaded
@pytest.mark.parametrize("sent", [b"", b"GET / HTTP/1.1\r\nName: "], ids=["silent", "trickling"])
def test_a_client_that_holds_every_place_idle_gives_way(serve, upstream, sent):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), settings(bounds={"connections": 20}), "--threads", "2")
    modest = gateway.connect(source="127.0.0.2")
    for _ in range(19):
        gateway.connect(source="127.0.0.3").send(sent)
    wait_for(lambda: gateway.metrics().total("fairgate_connections") == 20, "every place to go")
    assert [gateway.get().status for _ in range(6)] == [200] * 6
    assert modest.start().reply().status == 200
    assert gateway.metrics().total("fairgate_shed_connections_total") >= 6
    assert gateway.metrics().total("fairgate_connections") <= 20


def test_an_http2_connection_gives_way_only_once_it_is_idle(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds={"connections": 1}))
    with contextlib.closing(http2.connect(gateway.url)) as connection:
        stream, call = connection.start(), upstream.take()
        time.sleep(1.2)  # longer than an idle connection is spared
        assert gateway.get().status == 429
        call.reply()
        assert stream.whole().status == 200
        upstream.answer_all()
        wait_for(lambda: is_served(gateway), "the connection to give way")
        connection.wait_until_closed()


def test_idle_connections_do_not_lock_probes_out_of_the_admin_listener(gateway):
    with contextlib.ExitStack() as stack:
        for _ in range(70):
            stack.callback(Client(gateway.admin_url, source="127.0.0.3").close)
        assert gateway.admin("/livez").status == 200


def test_requests_that_never_end_do_not_lock_probes_out_of_the_admin_listener(gateway):
    head = b"GET /livez HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
    with contextlib.ExitStack() as stack:
        slow = [Client(gateway.admin_url, source=f"127.0.0.{3 + i % 2}") for i in range(64)]
        for client in slow:
            stack.callback(client.close)
            client.send(head)
            assert client.read_head().status == 100
        assert gateway.admin("/livez").status == 200
        assert sum(not client.is_silent() for client in slow) == 1


def test_out_of_descriptors_it_sheds_and_recovers(serve, upstream):
    upstream.answer_all()
    gateway = serve(backend(upstream.url, seats=8))
    if "libubsan" in Path(f"/proc/{gateway.process.pid}/maps").read_text():
        pytest.skip("UBSan opens a pipe to check an object's type, and aborts if it cannot")
    resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (120, 120))
    hoard = [gateway.connect(source="127.0.0.3") for _ in range(150)]
    wait_for(lambda: is_served(gateway), "a newcomer to be served")
    for client in hoard:
        client.close()
    wait_for(lambda: all(is_served(gateway) for _ in range(5)), "all to be served")
    assert gateway.metrics().total("fairgate_descriptor_shortages_total") >= 1
