"""Choosing a backend, pooling its connections, and when a request may be sent again."""

import socket

import pytest

from harness.objects import backend, settings
from harness.waiting import wait_for

PODS = "/api/v1/namespaces/a/pods"


def fill_pool(gateway, upstream, count=1):
    clients = [gateway.start("GET", "/warm") for _ in range(count)]
    calls = [upstream.take() for _ in clients]
    for call in calls:
        call.reply()
    assert all(client.reply().status == 200 for client in clients)
    return calls


def test_the_first_backend_that_matches_gets_the_request(serve, new_upstream):
    matches = {
        "both": {"hosts": ["a.test"], "pathPrefixes": ["/files"]},
        "host": {"hosts": ["a.test", "b.test"]},
        "path": {"pathPrefixes": ["/files"]},
    }
    backends = []
    for name, match in matches.items():
        (upstream := new_upstream()).answer_all(name.encode())
        backends.append(backend(upstream.url, name=name, match=match))
    gateway = serve(*backends)

    for host, target, expected in [
        ("a.test", "/files/1", b"both"),
        ("A.Test:8080", "/other", b"host"),
        ("b.test", "/files", b"host"),
        ("c.test", "/files?x", b"path"),
        ("c.test", "/%66iles", b"path"),
        ("c.test", "http://a.test/files", b"both"),
    ]:
        assert gateway.get(target, {"Host": host}).body == expected, (host, target)
    unrouted = gateway.get("/other", {"Host": "c.test"})
    assert unrouted.status == 404
    assert "X-Fairgate-Rejected" in unrouted


def test_each_backend_has_its_own_seats(serve, new_upstream):
    busy, idle = new_upstream(), new_upstream()
    gateway = serve(
        backend(busy.url, name="busy", seats=1, match={"pathPrefixes": ["/busy"]}),
        backend(idle.url, name="idle", seats=1),
    )
    idle.answer_all()
    for _ in range(2):
        gateway.start("GET", "/busy")
    gateway.wait_until(seats=1, waiting=1)
    assert gateway.get("/").status == 200
    assert gateway.metrics().apf("current_inqueue_requests", backend="busy") == 1


def test_the_servers_of_a_backend_share_the_load(serve, new_upstream):
    servers = [new_upstream(), new_upstream()]
    gateway = serve("--upstream", servers[0].url, "--upstream", servers[1].url, "--seats", "8")
    for _ in range(8):
        gateway.start()
    wait_for(lambda: sum(len(server.calls) for server in servers) == 8, "all requests")
    assert all(len(server.calls) >= 2 for server in servers)


def test_a_server_may_be_given_by_name(serve, upstream):
    upstream.answer_all()
    assert serve("--upstream", f"http://localhost:{upstream.port}").get().status == 200


def test_one_upstream_connection_serves_many_clients_in_turn(gateway, upstream):
    upstream.answer_all()
    for fields in [{}, {"Connection": "close"}] * 5:
        assert gateway.get("/", fields).status == 200
    assert len(upstream.connections) == 1


def test_a_connection_that_the_upstream_is_closing_is_not_reused(gateway, upstream):
    client = gateway.start()
    call = upstream.take()
    call.reply(fields={"Connection": "close"})
    assert client.reply().status == 200
    assert call.is_hung_up()
    upstream.answer_all()
    assert client.start().reply().status == 200


@pytest.mark.parametrize("with_the_reply", [True, False])
def test_bytes_after_a_reply_never_become_another_reply(gateway, upstream, with_the_reply):
    reply, stray = (b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n" + x for x in (b"1", b"?"))
    client = gateway.start()
    call = upstream.take()
    call.wire.send(reply + stray if with_the_reply else reply)
    assert client.reply().body == b"1"
    if not with_the_reply:
        call.wire.send(stray)
    assert call.is_hung_up()
    upstream.answer_all(b"2")
    assert client.start().reply().body == b"2"


def test_an_idle_connection_that_the_upstream_closed_is_dropped(gateway, upstream):
    (call,) = fill_pool(gateway, upstream)
    call.wire.shut_sending()
    assert call.is_hung_up()
    upstream.answer_all()
    assert gateway.start("POST", body=b"once").reply().status == 200


def test_after_an_event_stream_a_connection_is_reused_only_if_it_stays_open(serve, upstream):
    gateway = serve(backend(upstream.url, seats=1))
    gateway.start()
    stream = upstream.take()
    stream.start_stream({"Content-Type": "text/event-stream"})
    gateway.start("POST", body=b"cannot be sent twice")
    gateway.wait_until(seats=1, waiting=1)
    stream.finish()
    queued = upstream.take()
    assert queued.wire is not stream.wire  # llama-server would be closing that one

    queued.reply(fields={"Connection": "close"})
    upstream.handler = lambda call: call.reply(fields={"Connection": "close"})
    wait_for(lambda: gateway.get() and upstream.calls[-1].wire is stream.wire, "its reuse")


def test_an_idle_connection_is_retired(serve, upstream):
    gateway = serve(backend(upstream.url), settings(timeouts={"upstreamIdle": "200ms"}))
    (call,) = fill_pool(gateway, upstream)
    assert call.is_hung_up()


def test_any_request_goes_to_another_server_if_one_refuses_connections(serve, upstream, dead_url):
    upstream.handler = lambda call: call.reply(fields={"Connection": "close"}, body=call.body())
    gateway = serve(backend(dead_url, upstream.url))
    for _ in range(6):
        assert gateway.start("POST", body=b"kept").reply().body == b"kept"
    assert len(upstream.calls) == 6


def test_with_no_server_to_reach_the_answer_is_503(serve, dead_url):
    reply = serve(backend(dead_url)).get()
    assert reply.refusal == (503, "no-upstream")


def test_a_watch_that_cannot_start_gets_429_so_that_the_informer_does_not_list(serve, dead_url):
    reply = serve(backend(dead_url, protocol="kubernetes")).get(PODS + "?watch=1")
    assert reply.refusal == (429, "unavailable")
    assert int(reply["Retry-After"]) >= 1


def test_a_handshake_that_never_ends_counts_as_a_failed_connection(serve):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        gateway = serve(backend(url), settings(timeouts={"connect": "200ms"}))
        assert gateway.get().refusal == (503, "no-upstream")


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_an_unanswered_read_is_sent_again(kube, upstream, method):
    fill_pool(kube, upstream)
    client = kube.start(method, PODS)
    upstream.take().wire.close()
    again = upstream.take()
    assert again.request.first_line == f"{method} {PODS} HTTP/1.1"
    again.reply(body=b"")
    assert client.read_head().status == 200


def test_a_read_is_sent_again_only_once(kube, upstream):
    fill_pool(kube, upstream, 3)
    client = kube.start("GET", PODS)
    for _ in range(2):
        upstream.take().wire.close()
    assert client.reply().status == 502
    assert upstream.is_quiet()


@pytest.mark.parametrize(
    ("method", "target"),
    [*((m, PODS) for m in ("POST", "PATCH", "PUT", "DELETE")), ("GET", PODS + "/b/proxy/x")],
)
def test_what_may_have_had_an_effect_is_never_sent_again(kube, upstream, method, target):
    fill_pool(kube, upstream)
    client = kube.start(method, target)
    upstream.take().wire.close()
    reply = client.reply()
    assert reply.status == 502
    assert "Retry-After" not in reply  # client-go would repeat the request
    assert len(upstream.calls) == 2


def test_many_failures_at_once_bring_only_a_few_retries(serve, upstream):
    gateway = serve(backend(upstream.url, seats=40))
    fill_pool(gateway, upstream, 40)
    for _ in range(40):
        gateway.start()
    for call in [upstream.take() for _ in range(40)]:
        call.wire.close()
    gateway.access_log(40 + 32)
    assert 3 <= wait_for(lambda: gateway.metrics().apf("current_executing_seats"), "retries") <= 8


def test_the_upstreams_own_429_is_relayed_and_not_retried(gateway, upstream):
    upstream.handler = lambda call: call.reply(429, {"Retry-After": "7"}, b"busy")
    reply = gateway.get()
    assert (reply.refusal, reply["Retry-After"], reply.body) == ((429, None), "7", b"busy")
    assert len(upstream.calls) == 1


def test_a_late_reply_becomes_504(serve, upstream):
    client = serve(backend(upstream.url, timeout="200ms")).start("POST", body=b"")
    call = upstream.take()
    reply = client.reply()
    assert reply.status == 504
    assert "X-Fairgate-Rejected" in reply
    assert "Retry-After" not in reply
    assert call.is_hung_up()
