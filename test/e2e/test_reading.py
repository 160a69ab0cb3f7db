"""How requests are read: what is malformed or ambiguous is refused and reaches no upstream."""

import pytest

from harness.client import request
from harness.objects import backend, settings
from harness.wire import CHUNKED, LAST_CHUNK, Closed, chunk

POST = b"POST / HTTP/1.1\r\nHost: a\r\n"
GET = b"GET / HTTP/1.1\r\nHost: a\r\n"
CHUNKED_POST = POST + b"Transfer-Encoding: chunked\r\n\r\n"
SMUGGLED = request("GET", "/smuggled")

MALFORMED = {
    "length and chunking": POST + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n",
    "chunking and length": POST + b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n",
    "signed length": POST + b"Content-Length: +5\r\n\r\n",
    "negative length": POST + b"Content-Length: -1\r\n\r\n",
    "hexadecimal length": POST + b"Content-Length: 0x5\r\n\r\n",
    "empty length": POST + b"Content-Length:\r\n\r\n",
    "overflowing length": POST + b"Content-Length: 18446744073709551621\r\n\r\n",
    "two lengths": POST + b"Content-Length: 5\r\nContent-Length: 6\r\n\r\n",
    "two lengths on a line": POST + b"Content-Length: 5, 6\r\n\r\n",
    "chunked not last": POST + b"Transfer-Encoding: chunked, gzip\r\n\r\n",
    "chunked twice": POST + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n",
    "chunked in HTTP/1.0": b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
    "chunk size not a number": CHUNKED_POST + b"zz\r\n",
    "negative chunk size": CHUNKED_POST + b"-1\r\n",
    "overflowing chunk size": CHUNKED_POST + b"10000000000000005\r\nhello\r\n",
    "chunk longer than stated": CHUNKED_POST + b"2\r\nhello\r\n",
    "blank before colon": GET + b"Name : value\r\n\r\n",
    "no colon": GET + b"Name\r\n\r\n",
    "empty name": GET + b": value\r\n\r\n",
    "folded line": GET + b"Name: one\r\n two\r\n\r\n",
    "CR in a value": GET + b"Name: one\rtwo\r\n\r\n",
    "LF in a value": GET + b"Name: one\nOther: two\r\n\r\n",
    "NUL in a value": GET + b"Name: one\0two\r\n\r\n",
    "LF as line end": b"GET / HTTP/1.1\nHost: a\n\n",
    "no host": b"GET / HTTP/1.1\r\n\r\n",
    "two hosts": GET + b"Host: b\r\n\r\n",
    "blank in the host": b"GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
    "path in the host": b"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n",
    "blank in the target": b"GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
    "target without a slash": b"GET a HTTP/1.1\r\nHost: a\r\n\r\n",
    "not HTTP": b"hello\r\n\r\n",
}


def assert_refused_and_closed(gateway, upstream, data, *statuses):
    client = gateway.connect()
    client.send(data)
    reply = client.reply()
    assert reply.status in statuses
    assert "X-Fairgate-Rejected" in reply
    assert client.read_to_close() == b""

    control = gateway.start("GET", "/control")
    upstream.take().reply()
    assert control.reply().status == 200
    assert [call.request.target for call in upstream.calls] == ["/control"]


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_request_gets_400(gateway, upstream, fault):
    assert_refused_and_closed(gateway, upstream, MALFORMED[fault] + LAST_CHUNK + SMUGGLED, 400)


def test_a_request_with_bare_line_feeds_is_refused_without_waiting_for_more(gateway, upstream):
    assert_refused_and_closed(gateway, upstream, MALFORMED["LF as line end"], 400)


def test_an_unknown_transfer_coding_gets_501(gateway, upstream):
    data = POST + b"Transfer-Encoding: rot13, chunked\r\n\r\n" + LAST_CHUNK
    assert_refused_and_closed(gateway, upstream, data, 501)


@pytest.mark.parametrize(
    "body",
    [b"1;" + b"x" * 200_000, b"0\r\n" + b"Trailer: value\r\n" * 20_000],
    ids=["chunk extension", "trailers"],
)
def test_endless_chunk_framing_is_refused(gateway, upstream, body):
    assert_refused_and_closed(gateway, upstream, CHUNKED_POST + body, 400, 413, 431)


@pytest.mark.parametrize(
    "fields",
    [[("Big", "x" * 62 * 1024)], [("Big", "x" * 70 * 1024)], [("A", "b")] * 1001],
    ids=["62 KiB", "70 KiB", "1001 fields"],
)
def test_too_large_a_head_gets_431(gateway, upstream, fields):
    assert_refused_and_closed(gateway, upstream, request(fields=fields), 431)


@pytest.mark.parametrize(
    "values", [["x" * 59 * 1024], list(map(str, range(999)))], ids=["59 KiB", "999 fields"]
)
def test_a_large_head_arrives_whole(gateway, upstream, values):
    gateway.start(fields=[("Big", value) for value in values])
    assert upstream.take().request.all("Big") == values


def test_connect_opens_no_tunnel(gateway, upstream, new_upstream):
    other = new_upstream()
    data = request("CONNECT", f"127.0.0.1:{other.port}")
    assert_refused_and_closed(gateway, upstream, data, 400, 405, 501)
    assert not other.connections


def test_an_absolute_target_does_not_choose_the_upstream(gateway, upstream, new_upstream):
    other = new_upstream()
    gateway.start("GET", f"{other.url}/path?query")
    assert upstream.take().request.target == "/path?query"
    assert not other.connections


def test_identical_lengths_are_forwarded_as_one(gateway, upstream):
    gateway.connect().send(POST + b"Content-Length: 5\r\nContent-Length: 5\r\n\r\nhello")
    call = upstream.take()
    assert (call.request.all("Content-Length"), call.body()) == (["5"], b"hello")


def test_chunk_extensions_are_dropped(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds={"requestBufferBytes": 4096}))
    piece = b"001000;name=value\r\n" + b"x" * 4096 + b"\r\n"
    gateway.connect().send(CHUNKED_POST + piece * 4 + LAST_CHUNK)
    assert upstream.take().body() == b"x" * 4096 * 4  # the upstream takes only plain chunk sizes


def test_a_bad_chunk_in_a_streamed_body_aborts_both_sides(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds={"requestBufferBytes": 4096}))
    client = gateway.start("POST", "/", CHUNKED)
    client.send(chunk(b"x" * 8192))
    call = upstream.take()
    client.send(b"zz\r\n")
    with pytest.raises(Closed):
        call.body()
    assert not client.read_to_close().startswith(b"HTTP/1.1 2")


def test_one_empty_line_may_precede_a_request(gateway, upstream):
    gateway.connect().send(b"\r\n" + request("GET", "/after"))
    assert upstream.take().request.target == "/after"


def test_a_request_may_arrive_a_byte_at_a_time(gateway, upstream):
    client = gateway.connect()
    for byte in request("PUT", "/slow", CHUNKED) + chunk(b"one") + chunk(b"two") + LAST_CHUNK:
        client.send(bytes([byte]))
        assert byte == ord("\n") or client.is_silent(0.001)
    call = upstream.take()
    assert (call.request.target, call.body()) == ("/slow", b"onetwo")


def test_an_http_1_0_client_gets_nothing_newer(gateway, upstream):
    client = gateway.connect()
    client.send(
        b"POST / HTTP/1.0\r\nExpect: 100-continue\r\nConnection: upgrade\r\n"
        b"Upgrade: websocket\r\nContent-Length: 2\r\n\r\nhi"
    )
    call = upstream.take()
    assert call.request.first_line == "POST / HTTP/1.1"
    assert call.request["Host"]
    assert "Upgrade" not in call.request
    call.wire.send(b"HTTP/1.1 103 Early Hints\r\n\r\n")
    call.start_stream()
    call.finish(chunk(b"hello") + LAST_CHUNK)

    reply = client.read_head()
    assert reply.status == 200
    assert "Transfer-Encoding" not in reply
    assert client.read_to_close() == b"hello"


def test_pipelined_requests_are_answered_in_order_up_to_a_close(gateway, upstream):
    upstream.handler = lambda call: call.reply(body=call.request.target.encode() + call.body())
    client = gateway.connect()
    client.send(
        request("GET", "/1")
        + request("POST", "/2", body=b"+body")
        + request("POST", "/3", CHUNKED)
        + chunk(b"+chunk")
        + LAST_CHUNK
        + request("GET", "/4", {"Connection": "close"})
        + request("GET", "/5")
    )
    assert [client.reply().body for _ in range(4)] == [b"/1", b"/2+body", b"/3+chunk", b"/4"]
    assert client.read_to_close() == b""
    assert len(upstream.calls) == 4


def test_a_request_sent_during_an_exchange_waits_its_turn(gateway, upstream):
    client = gateway.start("GET", "/1")
    first = upstream.take()
    client.start("GET", "/2")
    assert client.is_silent()
    first.reply(body=b"1")
    upstream.take().reply(body=b"2")
    assert [client.reply().body, client.reply().body] == [b"1", b"2"]


def test_a_refusal_survives_a_body_that_is_still_being_sent(kube, upstream):
    client = kube.start("POST", "/api/v1/pods", body=b"x" * (16 << 20))
    assert client.reply().status == 413
    assert not upstream.calls


def test_the_unread_body_of_a_refused_request_is_never_a_request(serve, upstream):
    gateway = serve(backend(upstream.url, match={"pathPrefixes": ["/smuggled"]}))
    client = gateway.start("POST", "/elsewhere", body=SMUGGLED)
    assert client.reply().status == 404
    assert upstream.is_quiet()


def test_a_client_that_stops_sending_mid_request_is_dropped(gateway, upstream):
    client = gateway.start("POST", "/", {"Content-Length": "10"})
    client.send(b"half")
    client.shut_sending()
    assert not client.read_to_close().startswith(b"HTTP/1.1 2")
    assert not upstream.calls


def test_a_client_that_stops_sending_after_its_request_still_gets_the_reply(kube, upstream):
    client = kube.start("GET", "/api/v1/pods")
    call = upstream.take()
    client.shut_sending()
    assert call.wire.is_silent(0.5)
    call.reply(body=b"still wanted")
    assert client.reply().body == b"still wanted"
    assert client.read_to_close() == b""
