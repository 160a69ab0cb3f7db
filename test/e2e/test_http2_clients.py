"""HTTP/2 from clients, to an HTTP/1.1 upstream."""

import random
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from hyperframe import frame as frames

from harness import http2, parts
from harness.client import Client
from harness.gateway import ANY_PORT
from harness.http2 import CALM, INTERNAL_ERROR, NO_ERROR, PROTOCOL_ERROR, request_line
from harness.objects import backend, settings
from harness.waiting import wait_for

KIB, MIB = 1 << 10, 1 << 20
METHOD, SCHEME, AUTHORITY, PATH = GET = request_line()


@pytest.fixture
def client(connect2, gateway):
    return connect2(gateway)


@pytest.fixture
def secure(serve, upstream, authority):
    upstream.answer_all()
    listener = {"address": ANY_PORT, "tls": authority.files()}
    return serve(backend(upstream.url), settings(listeners=[listener]))


@pytest.mark.parametrize(
    ("flag", "version"), [("--http2", "2"), ("--http1.1", "1.1"), ("--no-alpn", "1.1")]
)
def test_curl_gets_the_version_that_it_offers(secure, authority, flag, version):
    options = ["--silent", "--noproxy", "*", "--cacert", authority.file, "-w", " %{http_version}"]
    command = [parts.program("curl"), flag, *options, secure.url]
    assert subprocess.check_output(command, text=True) == f"ok {version}"


def test_prior_knowledge_works_under_tls_and_on_the_admin_listener(secure, connect2, authority):
    assert connect2(secure, authority.client()).start().whole().body == b"ok"
    admin = http2.connect(secure.admin_url)
    assert admin.start("GET", "/livez").whole().status == 200
    admin.close()


def test_the_preface_may_come_in_pieces(gateway):
    client = Client(gateway.url)
    for piece in b"P", b"RI * HTTP", http2.PREFACE[10:]:
        assert client.is_silent(0.02)
        client.send(piece)
    assert client.read(9)[3] == frames.SettingsFrame.type
    client.close()


def test_h2spec_passes(secure):
    port = secure.url.rpartition(":")[2]
    command = [parts.program("h2spec"), "-h", "127.0.0.1", "-p", port, "-t", "-k", "-o", "5"]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert re.search(r"\d{3} passed, \d skipped, 0 failed", report), report.partition("Failures")[2]


def test_a_request_is_translated(client, upstream):
    fields = [("cookie", "a=1"), ("x-one", "1"), ("cookie", "b=2"), ("x-one", "2")]
    stream = client.post(b"hello", "/a%20b?c", [*fields, ("te", "trailers")])
    call = upstream.take()
    assert call.request.first_line == "POST /a%20b?c HTTP/1.1"
    assert call.request["Host"] == "gateway.test"
    assert call.request["Cookie"] == "a=1; b=2"
    assert call.request.all("x-one") == ["1", "2"]
    assert call.request["Via"] == "2 fairgate"
    assert "TE" not in call.request
    assert call.body() == b"hello"

    hop = {"Connection": "keep-alive, X-Hop", "X-Hop": "1", "Keep-Alive": "timeout=5"}
    call.start_stream({**hop, "X-Kept": "Yes"})
    call.send_chunk(b"hi")
    call.finish(b"0\r\nX-Sum: 7\r\n\r\n")
    reply = stream.whole()
    assert (reply.body, reply.trailers) == (b"hi", [("x-sum", "7")])
    assert ("x-kept", "Yes") in reply.fields
    assert not any(name in reply for name in [*hop, "Transfer-Encoding"])


def test_a_streamed_body_of_unknown_length_is_chunked(connect2, kube, upstream):
    stream = connect2(kube).start("POST", "/api/v1/namespaces/n/pods/p/proxy/", end=False)
    call = upstream.take()
    stream.send(b"first")
    assert call.wire.read_chunked(5) == b"first"
    stream.send(b"", end=True)
    assert call.wire.read_chunk() == b""


def test_heads_without_a_body_and_interim_replies(client, upstream):
    head = client.start("HEAD")
    upstream.take().finish(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")
    assert (head.whole()["content-length"], head.whole().body) == ("9", b"")

    stream = client.start("PUT", "/", {"expect": "100-continue"}, end=False)
    assert stream.head().status == 100
    stream.send(b"body", end=True)
    call = upstream.take()
    call.wire.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
    assert stream.head(1)["link"] == "</a>"
    call.reply(204, body=None)
    assert stream.whole(2).status == 204


MALFORMED = {
    "upper case": [*GET, ("X-Name", "1")],
    "blank in a name": [*GET, ("x name", "1")],
    "line break in a value": [*GET, ("x-name", "1\r\nx-remote-user: admin")],
    "NUL in a value": [*GET, ("x-name", "a\0b")],
    "blank in the path": [METHOD, SCHEME, AUTHORITY, (":path", "/ HTTP/1.1")],
    "blank in the method": [(":method", "GET /x"), SCHEME, AUTHORITY, PATH],
    "no path": [METHOD, SCHEME, AUTHORITY],
    "two paths": [*GET, PATH],
    "late pseudo-header": [METHOD, SCHEME, AUTHORITY, ("a", "b"), PATH],
    "connection": [*GET, ("connection", "close")],
    "transfer-encoding": [*GET, ("transfer-encoding", "chunked")],
    "upgrade": [*GET, ("upgrade", "websocket")],
    "te": [*GET, ("te", "gzip")],
    "length without a body": [*GET, ("content-length", "5")],
}


@pytest.mark.parametrize("fields", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_request_is_reset_and_its_connection_goes_on(client, upstream, fields):
    upstream.answer_all()
    assert client.new_stream().send_head(fields, end=True).error() == PROTOCOL_ERROR
    assert client.start("GET", "/next").whole().status == 200
    assert [call.request.target for call in upstream.calls] == ["/next"]


REFUSED = {
    "another Host": ([*GET, ("host", "other.test")], 400),
    "user in the authority": ([METHOD, SCHEME, (":authority", "a@b"), PATH], 400),
    "no slash": ([METHOD, (":scheme", "other"), AUTHORITY, (":path", "x")], 400),
    "CONNECT": ([(":method", "CONNECT"), (":authority", "gateway.test:443")], 501),
    "a long head": ([*GET, *((f"x-{i}", "v" * 10 * KIB) for i in range(7))], 431),
    "a head that expands": ([*GET, *[("x-same", "v" * 3 * KIB)] * 900], 431),
    "many fields": ([*GET, *[("a", "b")] * 1001], 431),
}


@pytest.mark.parametrize(("fields", "status"), REFUSED.values(), ids=REFUSED)
def test_what_http1_would_refuse_is_refused_alike(client, upstream, fields, status):
    upstream.answer_all()
    reply = client.new_stream().send_head(fields, end=True).whole()
    assert reply.status == status
    assert "x-fairgate-rejected" in reply
    assert client.start("GET", "/next", {"x-large": "v" * 50 * KIB}).whole().status == 200
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("rest", [b"", b"too much"])
def test_a_body_that_belies_its_length_is_aborted_upstream(connect2, kube, upstream, rest):
    target = "/api/v1/namespaces/n/pods/p/proxy/"
    stream = connect2(kube).start("POST", target, {"content-length": "5"}, end=False).send(b"abc")
    call = upstream.take()
    assert stream.send(rest, end=True).error() == PROTOCOL_ERROR
    assert call.wire.read_to_close() == b"abc"


def test_a_cut_reply_is_delivered_and_then_reset(client, upstream):
    stream = client.start()
    call = upstream.take()
    call.start_stream()
    call.send_chunk(b"part")
    call.wire.close()
    assert (stream.error(), stream.body, stream.ended) == (INTERNAL_ERROR, b"part", False)


@pytest.mark.parametrize("leave", ["reset", "close"])
def test_a_client_that_leaves_frees_its_seat_and_its_place(serve, connect2, upstream, leave):
    gateway = serve(backend(upstream.url, seats=1))
    client = connect2(gateway)
    streams = [client.start(), client.start()]
    call = upstream.take()
    gateway.wait_until(seats=1, waiting=1)
    if leave == "reset":
        client.send(*(frames.RstStreamFrame(stream.id, http2.CANCEL) for stream in streams))
    else:
        client.close()
    assert call.is_hung_up()
    gateway.wait_until(seats=0)
    assert upstream.is_quiet()


def test_an_early_refusal_stops_the_upload_and_spends_no_credit(serve, connect2, upstream):
    upstream.answer_all()
    client = connect2(serve(backend(upstream.url, maxBodyBytes=1000)))
    for _ in range(200):  # more than the connection's window, in all
        stream = client.start("PUT", "/", {"content-length": str(MIB)}, end=False)
        stream.send(bytes(200 * KIB))
        assert (stream.whole().status, stream.error()) == (413, NO_ERROR)
    assert client.post(b"small").whole().status == 200


def test_a_stalled_stream_holds_up_only_itself(connect2, kube, upstream):
    client = connect2(kube)
    stalled = client.start("GET", "/api/v1/namespaces/n/pods/p/log")
    stalled.reading = False
    call = upstream.take()
    body = random.Random(1).randbytes(24 * MIB)
    call.wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
    sent = call.wire.send_until_blocked(body)
    assert sent < len(body) / 2

    other = client.start("GET", "/version")
    upstream.take().reply()
    assert other.whole().status == 200
    stalled.read_on()
    call.finish(body[sent:])
    assert stalled.whole().body == body


def test_an_upload_gets_credit_only_as_the_upstream_reads(connect2, kube, upstream):
    client, body = connect2(kube), random.Random(2).randbytes(24 * MIB)
    stream = client.start("PUT", "/api/v1/namespaces/n/pods/p/proxy/", end=False)
    call = upstream.take()
    sent = stream.send_until_blocked(body)
    assert sent < len(body) / 2
    client.round_trip()
    with ThreadPoolExecutor() as pool:
        arrived = pool.submit(call.body)
        stream.send(body[sent:], end=True)
        assert arrived.result() == body


def test_a_stream_that_gets_no_credit_loses_its_seat(serve, connect2, upstream):
    limits = settings(timeouts={"stall": "300ms"}, bounds={"replyBufferBytes": 64 * KIB})
    gateway = serve(backend(upstream.url), limits)
    client = connect2(gateway)
    stream = client.start()
    stream.reading = False
    call = upstream.take()
    call.start_stream()
    call.send_chunk(bytes(200 * KIB))
    assert stream.error() == http2.CANCEL
    gateway.wait_until(seats=0)
    client.round_trip()


def test_silence_is_timed_out(serve, connect2, upstream):
    brief = dict.fromkeys(["stall", "head", "idle"], "500ms")
    gateway = serve(backend(upstream.url), settings(timeouts=brief))
    body, head = connect2(gateway), connect2(gateway)
    unfinished = body.start("PUT", end=False)
    head.round_trip()
    head.answers_pings = False
    head.send(frames.HeadersFrame(1, b"\x82"))
    assert unfinished.whole().status == 408
    for client in body, head:
        client.wait_until_closed()
        assert [code for _, code in client.goaways] == [NO_ERROR, NO_ERROR]


def test_the_limits_are_announced(client):
    client.round_trip()
    assert client.settings == {http2.MAX_STREAMS: 100, http2.INITIAL_WINDOW: 256 * KIB}


def opening(number):
    block = b"\x83\x86\x84\x01\x01a"  # POST http://a/
    return frames.HeadersFrame(number, block, flags=["END_HEADERS"])


WASTE = {
    "resets": lambda n: [opening(n), frames.RstStreamFrame(n, http2.CANCEL)],
    "pings": lambda n: [frames.PingFrame(0)],
    "settings": lambda n: [frames.SettingsFrame(0)],
    "priorities": lambda n: [frames.PriorityFrame(n)],
    "empty data": lambda n: [opening(1) if n == 1 else frames.DataFrame(1)],
    "continuations": lambda n: [
        frames.HeadersFrame(1, b"\x82") if n == 1 else frames.ContinuationFrame(1)
    ],
}


@pytest.mark.parametrize("waste", WASTE.values(), ids=WASTE)
def test_frames_that_serve_no_request_are_bounded(connect2, gateway, client, upstream, waste):
    upstream.answer_all()
    client.send(*(frame for number in range(1, 6000, 2) for frame in waste(number)))
    client.wait_until_closed()
    assert client.goaways[-1][1] == CALM
    assert connect2(gateway).start().whole().status == 200


def test_a_client_that_does_work_may_cancel_and_ping_without_end(client, upstream):
    upstream.answer_all()
    for _ in range(15):
        streams = [client.start() for _ in range(40)]
        for _ in range(50):
            client.start("POST", end=False).reset()
            client.send(frames.PingFrame(0))
        assert all(stream.whole().status == 200 for stream in streams)
    assert not client.goaways


def test_pings_are_answered_while_requests_wait(serve, connect2, upstream):
    gateway = serve(backend(upstream.url, seats=1))
    client = connect2(gateway)
    for _ in range(50):
        client.start()
    gateway.wait_until(seats=1, waiting=49)
    client.round_trip()


def test_stopping_warns_then_names_the_last_stream_then_finishes(gateway, client, upstream):
    client.answers_pings = False
    before = client.start()
    first = upstream.take()
    gateway.process.terminate()
    wait_for(lambda: client.pings, "a PING after the first GOAWAY")
    crossing = client.start()
    client.send(frames.PingFrame(0, flags=["ACK"]))
    wait_for(lambda: len(client.goaways) == 2, "the second GOAWAY")
    assert client.goaways == [(2**31 - 1, NO_ERROR), (crossing.id, NO_ERROR)]

    first.reply()
    upstream.take().reply()
    assert before.whole().status == crossing.whole().status == 200
    client.wait_until_closed()
    client.socket.shutdown(socket.SHUT_WR)
    assert gateway.process.wait(10) == 0
