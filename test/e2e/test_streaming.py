"""Bytes flow as they come, a slow reader pauses its writer, and a departure cancels the call."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.objects import backend, settings
from harness.wire import CHUNKED, Closed, Wire, chunk, encode

PODS = "/api/v1/namespaces/a/pods"
WATCH = PODS + "?watch=1"
HUGE = 64 << 20  # far more than the kernel's socket buffers hold
SMALL_BUFFERS = {"requestBufferBytes": 65536, "replyBufferBytes": 65536}
LONG_RUNNING = [
    "/api/v1/proxy/nodes/a",
    *(f"{PODS}/b/{subresource}" for subresource in ("attach", "exec", "log", "portforward")),
    PODS + "/b/proxy/x",
    "/debug/pprof/profile",
]


def reply_head(length):
    return encode("HTTP/1.1 200 OK", {"Content-Length": str(length)}, None)


@pytest.mark.parametrize(("fixture", "target"), [("gateway", "/events"), ("kube", WATCH)])
def test_the_head_and_each_piece_are_passed_on_at_once(request, upstream, fixture, target):
    client = request.getfixturevalue(fixture).start("GET", target)
    call = upstream.take()
    call.start_stream()
    assert client.read_head().status == 200
    for event in b"one\n", b"two\n":
        call.send_chunk(event)
        assert client.read_chunked(len(event)) == event
    call.finish()
    assert client.read_chunk() == b""


def test_a_long_running_request_streams_both_ways_at_once(kube, upstream):
    client = kube.start("POST", PODS + "/b/proxy/x", CHUNKED)
    call = upstream.take()
    call.wire.send(encode("HTTP/1.1 200 OK", CHUNKED, None))
    assert client.read_head().status == 200
    for sender, receiver in [(client, call.wire), (call.wire, client)] * 2:
        sender.send(chunk(b"ping"))
        assert receiver.read_chunked(4) == b"ping"


def test_long_running_requests_outlast_every_timeout(serve, upstream):
    timeouts = dict.fromkeys(["stall", "upstreamIdle"], "200ms") | {"head": "1s", "idle": "1s"}
    gateway = serve(
        backend(upstream.url, protocol="kubernetes", timeout="1s"), settings(timeouts=timeouts)
    )
    streams = []
    for target in [WATCH, *LONG_RUNNING]:
        client = gateway.start("GET", target)
        (call := upstream.take()).start_stream()
        assert client.read_head().status == 200
        streams.append((client, call))
    profile = gateway.start("GET", LONG_RUNNING[-1])  # even its head may take any time
    profiling = upstream.take()

    assert profile.is_silent(2.2)
    profiling.reply()
    assert profile.reply().status == 200
    for client, call in streams:
        call.send_chunk(b"late")
        assert client.read_chunked(4) == b"late"


def test_long_running_requests_skip_priority_and_fairness(kube, upstream):
    for target in LONG_RUNNING:
        client = kube.start("GET", target)
        call = upstream.take()
        kube.wait_until(seats=0)
        call.reply()
        assert "X-Kubernetes-PF-FlowSchema-UID" not in client.reply(), target


@pytest.mark.parametrize(
    ("target", "is_watch"),
    [
        (PODS + "?watch=true", True),
        (PODS + "?watch=", True),
        (PODS + "?watch=no&watch=false", True),
        (PODS + "?watch=0;a&watch=%zz&watch=1", True),
        ("/api/v1/watch/pods", True),
        ("/%61pi/v1/pods?w%61tch=1", True),
        (PODS + "?watch=FALSE&watch=true", False),
        (PODS + "?watch=0", False),
        (PODS + "?watch=1;a", False),
        (PODS + "/b?watch=true", False),
        ("/%2561pi/v1/pods?watch=1", False),
    ],
)
def test_only_a_watch_gives_up_its_seat_once_established(kube, upstream, target, is_watch):
    client = kube.start("GET", target)
    call = upstream.take()
    assert kube.metrics().apf("current_executing_requests") == 1
    call.start_stream()
    assert "X-Kubernetes-PF-FlowSchema-UID" in client.read_head()
    if is_watch:
        kube.wait_until(seats=0)
    else:
        assert client.is_silent()
        assert kube.metrics().apf("current_executing_requests") == 1


def test_a_client_that_reads_slowly_pauses_the_upstream(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds=SMALL_BUFFERS))
    body = random.Random(1).randbytes(HUGE)
    client = gateway.start()
    call = upstream.take()
    call.wire.send(reply_head(HUGE))
    sent = call.wire.send_until_blocked(body)
    assert sent < HUGE
    gateway.wait_until(seats=1)
    with ThreadPoolExecutor() as pool:
        pool.submit(call.finish, body[sent:])
        assert client.reply().body == body


def test_an_upstream_that_reads_slowly_pauses_the_client(serve, upstream):
    gateway = serve(backend(upstream.url, maxBodyBytes=HUGE), settings(bounds=SMALL_BUFFERS))
    body = random.Random(2).randbytes(HUGE)
    client = gateway.start("PUT", "/", {"Content-Length": str(HUGE)})
    sent = client.send_until_blocked(body)
    assert sent < HUGE
    with ThreadPoolExecutor() as pool:
        pool.submit(client.send, body[sent:])
        assert upstream.take().body() == body


def test_a_client_that_reads_slowly_holds_no_seat_if_the_reply_fits_the_buffer(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds={"replyBufferBytes": "32Mi"}))
    body = random.Random(3).randbytes(24 << 20)
    client = gateway.start()
    upstream.take().reply(body=body)
    gateway.wait_until(seats=0)
    assert client.reply().body == body


def test_a_client_that_sends_slowly_holds_no_seat(gateway, upstream):
    client = gateway.start("PUT", "/", {"Content-Length": "8"})
    client.send(b"half")
    assert upstream.is_quiet()
    gateway.wait_until(seats=0)
    client.send(b"more")
    assert upstream.take().body() == b"halfmore"


def test_a_client_that_stops_reading_is_dropped(serve, upstream):
    quick = settings(bounds=SMALL_BUFFERS, timeouts={"stall": "1500ms"})
    gateway = serve(backend(upstream.url), quick)
    client = gateway.start()
    call = upstream.take()
    call.wire.send_until_blocked(reply_head(HUGE) + bytes(HUGE))
    gateway.wait_until(seats=0)
    assert call.is_hung_up()
    with pytest.raises(Closed):
        client.reply()


@pytest.mark.parametrize("sent", [10, 100_000], ids=["while buffered", "while streamed"])
def test_a_client_that_stops_sending_is_dropped(serve, upstream, sent):
    quick = settings(bounds=SMALL_BUFFERS, timeouts={"stall": "200ms"})
    client = serve(backend(upstream.url), quick).start("PUT", "/", {"Content-Length": "200000"})
    client.send(bytes(sent))
    assert client.read_to_close()[:12] in (b"", b"HTTP/1.1 408")


def test_a_pause_in_a_reply_is_neither_a_stall_nor_a_late_head(serve, upstream):
    gateway = serve(backend(upstream.url, timeout="1s"), settings(timeouts={"stall": "100ms"}))
    client = gateway.start()
    call = upstream.take()
    call.start_stream()
    client.read_head()
    assert client.is_silent(1.5)
    call.send_chunk(b"token")
    assert client.read_chunked(5) == b"token"


def test_an_answer_that_comes_during_the_upload_is_relayed(serve, upstream):
    gateway = serve(backend(upstream.url, maxBodyBytes=HUGE), settings(bounds=SMALL_BUFFERS))
    client = gateway.start("PUT", "/", {"Content-Length": str(HUGE)})
    client.send_until_blocked(bytes(HUGE))
    call = upstream.take()
    call.wire.send(encode("HTTP/1.1 403 Forbidden", {}, b"enough"))
    assert client.reply().body == b"enough"
    assert len(call.wire.read_to_close()) < HUGE


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset])
@pytest.mark.parametrize("streaming", [False, True], ids=["before the head", "mid-reply"])
@pytest.mark.parametrize(("fixture", "target"), [("gateway", "/events"), ("kube", WATCH)])
def test_a_departure_cancels_the_upstream_call(
    request, upstream, fixture, target, streaming, leave
):
    gateway = request.getfixturevalue(fixture)
    client = gateway.start("GET", target)
    call = upstream.take()
    if streaming:
        call.start_stream()
        client.read_head()
    leave(client)
    assert call.is_hung_up()
    gateway.wait_until(seats=0)


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset])
def test_the_body_of_a_client_that_left_is_never_finished_for_it(serve, upstream, leave):
    gateway = serve(backend(upstream.url), settings(bounds=SMALL_BUFFERS))
    client = gateway.start("PUT", "/", CHUNKED)
    client.send(chunk(bytes(100_000)))
    call = upstream.take()
    leave(client)
    with pytest.raises(Closed):
        call.body()


@pytest.mark.parametrize("leave", [Wire.close, Wire.reset, Wire.shut_sending])
@pytest.mark.parametrize("size", [0, 100_000], ids=["no body", "body partly unread"])
def test_a_client_that_leaves_the_queue_is_never_forwarded(serve, upstream, size, leave):
    gateway = serve(backend(upstream.url, seats=1), settings(bounds=SMALL_BUFFERS))
    gateway.start()
    running = upstream.take()
    client = gateway.start("PUT", "/", body=bytes(size))
    gateway.wait_until(seats=1, waiting=1)
    leave(client)
    gateway.wait_until(seats=1)
    running.reply()
    gateway.wait_until(seats=0)
    assert len(upstream.calls) == 1
