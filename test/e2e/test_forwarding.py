"""What changes, and what must not, as a message crosses the gateway."""

import gzip
import random

import pytest

from harness.objects import backend, settings
from harness.wire import CHUNKED, LAST_CHUNK, Closed, Wire, chunk

OK = b"HTTP/1.1 200 OK\r\n"
HOP_BY_HOP = {
    "Connection": "keep-alive, X-PRIVATE",
    "X-Private": "1",
    "Keep-Alive": "timeout=5",
    "Proxy-Connection": "keep-alive",
    "TE": "gzip",
    "Upgrade": "h2c",
}
INVALID_REPLIES = {
    "not HTTP": b"hello\r\n\r\n",
    "no status": b"HTTP/1.1 OK\r\n\r\n",
    "signed length": OK + b"Content-Length: +2\r\n\r\nok",
    "overflowing length": OK + b"Content-Length: 18446744073709551618\r\n\r\nok",
    "two lengths": OK + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\nok!",
    "blank before colon": OK + b"Name : value\r\nContent-Length: 0\r\n\r\n",
    "CR in a value": OK + b"Name: one\rtwo\r\nContent-Length: 0\r\n\r\n",
    "LF in a value": OK + b"Name: one\nOther: two\r\nContent-Length: 0\r\n\r\n",
    "NUL in a value": OK + b"Name: one\0two\r\nContent-Length: 0\r\n\r\n",
    "unasked upgrade": b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    "endless head": OK + b"Name: value\r\n" * 25_000,
}


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PURGE"])
def test_a_request_and_its_reply_cross_unchanged(gateway, upstream, method):
    client = gateway.start(method, "/path?query", {"X-Asked": "a b"}, b"question")
    call = upstream.take()
    assert call.request.first_line == f"{method} /path?query HTTP/1.1"
    assert (call.request["X-Asked"], call.body()) == ("a b", b"question")
    call.reply(418, {"X-Answered": "c d"}, b"answer")
    reply = client.reply()
    assert (reply.refusal, reply["X-Answered"], reply.body) == ((418, None), "c d", b"answer")


def test_hop_by_hop_fields_stop_at_the_gateway(gateway, upstream):
    client = gateway.start(fields=HOP_BY_HOP)
    call = upstream.take()
    call.reply(fields=HOP_BY_HOP)
    for message in call.request, client.reply():
        assert not set(message.fields) & set(HOP_BY_HOP.items())


def test_connection_cannot_remove_our_fields_or_the_framing(gateway, upstream):
    fields = {"Connection": "X-Forwarded-For, Via, Content-Length, Host"}
    client = gateway.start("POST", "/", fields, b"body")
    call = upstream.take()
    assert call.body() == b"body"
    assert call.request["X-Forwarded-For"] == "127.0.0.1"
    assert "Via" in call.request
    assert "Host" in call.request
    call.reply(fields={"Connection": "Content-Length, X-Kubernetes-PF-FlowSchema-UID"})
    reply = client.reply()
    assert reply.body == b"ok"
    assert "X-Kubernetes-PF-FlowSchema-UID" in reply


def test_repeated_fields_keep_their_lines_and_order(kube, upstream):
    names = ["Impersonate-Group", "Set-Cookie", "Warning"]
    fields = [(name, value) for value in ("b", "a, c", "b") for name in names]
    client = kube.start(fields=fields)
    call = upstream.take()
    call.reply(fields=fields)
    for message in call.request, client.reply():
        assert [field for field in message.fields if field[0] in names] == fields


def test_via_is_added_after_earlier_proxies(gateway, upstream):
    gateway.start(fields={"Via": "1.0 earlier"})
    assert ", ".join(upstream.take().request.all("Via")) == "1.0 earlier, 1.1 fairgate"


@pytest.mark.parametrize(("method", "left"), [("OPTIONS", "4"), ("TRACE", "4"), ("GET", "5")])
def test_max_forwards_counts_down_on_options_and_trace(gateway, upstream, method, left):
    gateway.start(method, "/", {"Max-Forwards": "5"})
    assert upstream.take().request["Max-Forwards"] == left


@pytest.mark.parametrize("method", ["OPTIONS", "TRACE"])
def test_at_zero_max_forwards_the_gateway_answers(gateway, upstream, method):
    reply = gateway.start(method, "/", {"Max-Forwards": "0", "Cookie": "secret"}).reply()
    assert reply.status in (200, 204, 405)
    assert b"secret" not in reply.body
    assert not upstream.calls


def test_the_gateway_itself_invites_an_expected_body(gateway, upstream):
    client = gateway.start("POST", "/", {"Expect": "100-continue", "Content-Length": "4"})
    assert client.reply().status == 100
    client.send(b"body")
    call = upstream.take()
    assert "Expect" not in call.request
    call.reply(body=call.body())
    assert client.reply().body == b"body"


def test_a_body_that_would_be_refused_is_not_invited(kube):
    client = kube.start("POST", "/", {"Expect": "100-continue", "Content-Length": "4000000"})
    assert client.reply().status == 413


def test_interim_replies_are_relayed(gateway, upstream):
    client = gateway.start()
    call = upstream.take()
    for status in 102, 103:
        call.wire.send(b"HTTP/1.1 %d Interim\r\nLink: </a>\r\nContent-Length: 5\r\n\r\n" % status)
        interim = client.reply()
        assert (interim.status, interim["Link"]) == (status, "</a>")
        assert "Content-Length" not in interim
    call.reply()
    assert client.reply().body == b"ok"


@pytest.mark.parametrize(
    ("method", "status", "framing", "length"),
    [
        ("HEAD", 200, {"Content-Length": "5"}, "5"),
        ("HEAD", 200, CHUNKED, None),
        ("GET", 304, {"Content-Length": "5"}, "5"),
        ("GET", 204, {"Content-Length": "5"}, None),
        ("GET", 204, CHUNKED, None),
    ],
)
def test_some_replies_have_no_body_whatever_they_claim(
    gateway, upstream, method, status, framing, length
):
    client = gateway.start(method)
    upstream.take().reply(status, framing, None)
    reply = client.read_head()
    assert (reply.status, reply["Content-Length"]) == (status, length)
    assert method == "HEAD" or "Transfer-Encoding" not in reply

    upstream.answer_all(b"next")
    assert client.start().reply().body == b"next"


def test_our_own_error_for_head_has_no_body(serve, upstream):
    upstream.answer_all()
    client = serve(backend(upstream.url, match={"pathPrefixes": ["/here"]})).start("HEAD", "/no")
    assert client.read_head().status == 404
    client.shut_sending()
    assert client.read_to_close() == b""


def test_a_replys_trailers_are_relayed_and_a_requests_dropped(gateway, upstream):
    fields = {"Connection": "X-Private", "Trailer": "Digest"}
    body = chunk(b"data") + b"0\r\nDigest: 123\r\nX-Private: 1\r\n\r\n"
    client = gateway.start("POST", "/", {**fields, **CHUNKED})
    client.send(body)
    call = upstream.take()
    call.start_stream(fields)
    call.finish(body)
    for message, trailers in (call.request, []), (client.reply(), [("Digest", "123")]):
        assert (message.body, message.trailers) == (b"data", trailers)
        assert "Digest" not in message


def test_a_reply_that_ends_by_closing_is_chunked(gateway, upstream):
    client = gateway.start()
    call = upstream.take()
    call.wire.send(OK + b"\r\nuntil the end")
    call.wire.close()
    reply = client.reply()
    assert (reply["Transfer-Encoding"], reply.body) == ("chunked", b"until the end")

    upstream.answer_all()
    assert client.start().reply().status == 200


@pytest.mark.parametrize(
    ("start", "end"),
    [
        (b"Content-Length: 10\r\n\r\nhalf", Wire.close),
        (b"Transfer-Encoding: chunked\r\n\r\n" + chunk(b"half"), Wire.close),
        (b"Transfer-Encoding: chunked\r\n\r\n", lambda wire: wire.send(b"zz\r\n" + LAST_CHUNK)),
        (b"\r\nhalf", Wire.reset),
    ],
    ids=["short of its length", "no last chunk", "bad chunk", "reset"],
)
def test_a_reply_cut_short_looks_cut_short_and_is_not_retried(gateway, upstream, start, end):
    client = gateway.start()
    call = upstream.take()
    call.wire.send(OK + start)
    head = client.read_head()
    end(call.wire)
    with pytest.raises(Closed):
        client.read_body(head)
    assert upstream.is_quiet()


@pytest.mark.parametrize("fault", INVALID_REPLIES)
def test_an_invalid_reply_becomes_502(gateway, upstream, fault):
    client = gateway.start("POST", body=b"")
    call = upstream.take()
    call.wire.send(INVALID_REPLIES[fault])
    reply = client.reply()
    assert reply.status == 502
    assert "X-Fairgate-Rejected" in reply
    assert "Retry-After" not in reply
    assert call.is_hung_up()


@pytest.mark.parametrize(
    "data",
    [
        OK + b"Name: one\r\n two\r\nContent-Length: 2\r\n\r\nok",
        OK + b"Content-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    ],
    ids=["folded line", "length and chunking"],
)
def test_a_doubtful_reply_is_repaired_or_refused(gateway, upstream, data):
    client = gateway.start("POST", body=b"")
    upstream.take().finish(data)
    reply = client.reply()  # which takes neither fault
    assert reply.status == 502 or reply.body == b"ok"


def test_a_large_reply_head_arrives_whole(gateway, upstream):
    client = gateway.start()
    upstream.take().reply(fields={"Warning": "x" * 50_000})
    assert client.reply()["Warning"] == "x" * 50_000


@pytest.mark.parametrize(
    "target",
    [
        "/api/v1/namespaces/a/services/b/proxy/",
        "/api/v1/namespaces/a/services/b/proxy/x%2Fy/../%00",
        "/api/v1/%70ods?b=2&a=%41+%2b&a",
        "//api/v1/./pods/../x//",
        "/api/v1/pods?a=1;b=2&bad=%zz",
        "/api/v1/pods?",
    ],
)
def test_a_kubernetes_target_is_forwarded_byte_for_byte(kube, upstream, target):
    kube.start("GET", target)
    assert upstream.take().request.target == target


def test_an_inference_target_is_forwarded_byte_for_byte(gateway, upstream):
    gateway.start("GET", "/fi%6Ces/a%20b/?x=%2F../&y=+")
    assert upstream.take().request.target == "/fi%6Ces/a%20b/?x=%2F../&y=+"


@pytest.mark.parametrize(
    "path", ["/a/./b", "/a/../b", "/a/%2e%2E/b", "/a/..", "//a", "/a//b", "/a%2Fb", "/a%00", "/a%z"]
)
def test_an_inference_path_with_two_readings_gets_400(gateway, upstream, path):
    assert gateway.get(path).status == 400
    assert not upstream.calls


@pytest.mark.parametrize("target", ["/api/v1/pods%zz", "/api/v1/pods%", "/api/v1/pods?timeout=30"])
def test_a_target_that_the_apiserver_cannot_read_gets_400(kube, upstream, target):
    reply = kube.get(target)
    assert (reply.status, reply.json()["kind"]) == (400, "Status")
    assert not upstream.calls


def test_a_stranger_cannot_state_its_own_address(gateway, upstream):
    claim = "192.0.2.1"
    fields = [("X-Forwarded-For", claim), ("x-real-ip", claim), ("Forwarded", f"for={claim}")]
    gateway.connect(source="127.0.0.9").start(fields=fields)
    forwarded = upstream.take().request
    assert forwarded["X-Forwarded-For"] == "127.0.0.9"
    assert claim not in str(forwarded.fields)


def test_behind_trusted_proxies_the_client_is_the_last_stranger(serve, upstream):
    gateway = serve(backend(upstream.url), settings(trustedProxies=["127.0.0.0/24"]))
    chain = [("X-Forwarded-For", "192.0.2.1, 192.0.2.2"), ("X-Forwarded-For", "127.0.0.7")]
    gateway.start(fields=chain)
    call = upstream.take()
    assert call.request["X-Forwarded-For"].endswith("192.0.2.2, 127.0.0.7, 127.0.0.1")
    call.reply()
    assert gateway.access_log()[0]["address"] == "192.0.2.2"


def test_bodies_and_their_encodings_are_opaque(kube, upstream):
    body = gzip.compress(random.Random(1).randbytes(200_000))
    fields = {
        "Accept": "application/vnd.kubernetes.protobuf, application/cbor",
        "Accept-Encoding": "gzip",
        "Content-Type": "application/vnd.kubernetes.protobuf",
        "Content-Encoding": "gzip",
    }
    client = kube.start("POST", "/api/v1/pods", fields, body)
    call = upstream.take()
    call.reply(201, fields, body)
    for message in call.request, client.reply():
        assert message.body == body
        assert set(fields.items()) <= set(message.fields)


def test_every_kubernetes_request_has_an_audit_id_that_is_logged(kube, upstream):
    upstream.handler = lambda call: call.reply(fields={"Audit-Id": call.request["Audit-ID"]})
    ids = [kube.get("/api", fields)["Audit-ID"] for fields in ({"Audit-ID": "mine"}, {}, {})]
    assert ids[0] == "mine"
    assert len(set(ids)) == 3
    assert [entry["auditId"] for entry in kube.access_log(3)] == ids
