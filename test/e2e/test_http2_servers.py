"""HTTP/2 to servers, from clients of both versions."""

import gzip
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import hpack
import pytest
import yaml

from harness import parts
from harness.gateway import ANY_PORT
from harness.http2 import CANCEL, INTERNAL_ERROR, NO_ERROR, REFUSED_STREAM, Http2Upstream
from harness.objects import backend, bearer, settings
from harness.waiting import GLANCE, PATIENCE, wait_for
from harness.wire import Closed

KIB, MIB = 1 << 10, 1 << 20
OK = {":status": "200"}
ALICE = {"authorization": "Bearer alice-key"}
LOG = "/api/v1/namespaces/n/pods/p/log"


@pytest.fixture
def server(new_http2_upstream):
    return new_http2_upstream()


@pytest.fixture
def gateway(serve, server):
    return serve(backend(server.url, seats=1000))


@pytest.fixture
def kube(serve, server):
    return serve(backend(server.url, protocol="kubernetes"))


def answer_all(server: Http2Upstream):
    server.stream_handler = lambda stream: stream.send_head(OK, end=True)


def test_a_request_is_translated(gateway, server):
    fields = {"X-Name": "Value", "Connection": "X-Hop", "X-Hop": "1", "TE": "gzip, trailers"}
    client = gateway.start("PUT", "/a%20b?c", fields, b"hello")
    stream = server.take_stream()
    request = stream.whole()
    assert request.fields[:5] == [
        (":method", "PUT"),
        (":scheme", "http"),
        (":authority", "gateway.test"),
        (":path", "/a%20b?c"),
        ("x-name", "Value"),
    ]
    assert (request["te"], request["content-length"], request.body) == ("trailers", "5", b"hello")
    assert not any(name in request for name in ["connection", "x-hop", "host"])

    stream.send_head({":status": "103"}).send_head(OK).send(b"hi").send_head({"x-sum": "7"}, True)
    assert client.reply().status == 103
    reply = client.reply()
    assert reply.first_line == "HTTP/1.1 200 OK"
    assert (reply.body, reply.trailers) == (b"hi", [("x-sum", "7")])


@pytest.mark.parametrize(
    ("method", "status", "length"), [("GET", 200, "0"), ("HEAD", 200, None), ("GET", 204, None)]
)
def test_a_reply_that_ends_with_its_head_is_framed(gateway, server, method, status, length):
    client = gateway.start(method)
    server.take_stream().send_head({":status": str(status)}, end=True)
    reply = client.read_head()
    assert (reply["Content-Length"], reply["Transfer-Encoding"]) == (length, None)
    answer_all(server)
    assert client.start().reply().status == 200


def test_secrets_are_never_indexed(connect2, gateway, server):
    def unindexed(stream):
        stream.head()
        return {field[0] for field in stream.blocks[0] if not field.indexable}

    secrets = dict.fromkeys(["authorization", "x-api-key", "cookie"], "s" * 40)
    marked = hpack.NeverIndexedHeaderTuple("x-marked", "1")
    request = connect2(gateway).start("GET", "/", [*secrets.items(), marked, ("x-plain", "1")])
    stream = server.take_stream()
    assert unindexed(stream) == {*secrets, "x-marked"}
    stream.reply(fields={"set-cookie": "s" * 40})
    assert unindexed(request) == {"set-cookie"}


@pytest.mark.parametrize("offers_http2", [True, False])
def test_a_burst_of_first_requests_learns_the_version_from_one_handshake(
    serve, connect2, authority, new_upstream, new_http2_upstream, offers_http2
):
    server = (new_http2_upstream if offers_http2 else new_upstream)(authority.server())
    server.handler = lambda call: call.reply(body=call.body())
    client = connect2(serve(backend(server.url, seats=100, tls={"caFile": authority.file})))
    with client.lock:
        streams = [client.post(b"%d" % number) for number in range(40)]
    if offers_http2:
        for stream in (server.take_stream() for _ in streams):
            assert stream.head()[":scheme"] == "https"
            stream.reply(body=stream.whole().body)
        assert (len(server.shared), server.connections) == (1, [])
    assert [int(stream.whole().body) for stream in streams] == list(range(40))


@pytest.mark.threaded
def test_large_bodies_cross_on_many_streams_at_once(serve, connect2, server):
    gateway = serve(backend(server.url, seats=100), "--threads", "2")
    sizes = [0, 1, 16384, 16385, 256 * KIB + 1, 5 * MIB]
    clients = connect2(gateway), connect2(gateway)

    def echo(_):
        stream = server.take_stream()
        stream.reply(body=stream.whole().body)

    def ask(size):
        body = random.Random(size).randbytes(size)
        return clients[size % 2].post(body).whole().body == body

    with ThreadPoolExecutor(2 * len(sizes)) as pool:
        pool.map(echo, sizes)
        assert all(pool.map(ask, sizes))


def test_watches_at_the_stream_limit_do_not_block_a_request(serve, new_http2_upstream):
    server = new_http2_upstream(max_streams=2)
    kube = serve(backend(server.url, protocol="kubernetes"))
    watches = [kube.start("GET", "/api/v1/pods?watch=true") for _ in range(6)]
    for _ in watches:
        server.take_stream().send_head(OK)
    answer_all(server)
    assert kube.get("/version").status == 200
    assert sorted(len(connection.streams) for connection in server.shared) == [1, 2, 2, 2]


def test_goaway_lets_earlier_streams_finish_and_resends_later_ones(gateway, server):
    earlier_client = gateway.start()
    earlier = server.take_stream()
    later_clients = [gateway.start("POST", "/", body=b"%d" % number) for number in range(5)]
    for _ in later_clients:
        server.take_stream().whole()
    earlier.connection.go_away(earlier.id)

    for again in (server.take_stream() for _ in later_clients):
        again.reply(body=again.whole().body)
    assert [int(client.reply().body) for client in later_clients] == list(range(5))
    assert len(server.shared) == 2
    earlier.reply()
    assert earlier_client.reply().body == b"ok"
    earlier.connection.wait_until_closed()
    assert "warning" not in gateway.stderr


@pytest.mark.slow
@pytest.mark.xdist_group("apiserver")
def test_no_write_fails_when_an_apiserver_sends_goaway_by_chance(serve, connect2, apiserver):
    kubeconfig = apiserver / "admin.kubeconfig"
    (cluster,) = yaml.safe_load(kubeconfig.read_text())["clusters"]
    first = cluster["cluster"]["server"]
    target = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    review = b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}'
    fields = {"authorization": "Bearer admin-token", "content-type": "application/json"}
    with parts.another_apiserver(apiserver, first, "--goaway-chance=0.02") as url:
        credentials = {"kubeconfig": str(kubeconfig)}
        gateway = serve(
            backend(url, protocol="kubernetes", credentials=credentials),
            settings(listeners=[{"address": ANY_PORT}]),
        )
        client = connect2(gateway)
        for _ in range(50):
            streams = [client.post(review, target, fields) for _ in range(10)]
            assert {stream.whole().status for stream in streams} == {201}
        gateway.stop()


def test_a_refused_stream_is_resent_if_its_body_was_kept(kube, server):
    client = kube.start("POST", "/api/v1/namespaces", body=b"kept")
    server.take_stream().reset(REFUSED_STREAM)
    again = server.take_stream()
    again.reply(body=again.whole().body)
    assert client.reply().body == b"kept"

    client.start("POST", "/api/v1/nodes/n/proxy/", {"Content-Length": "9"}).send(b"part")
    streamed = server.take_stream()
    streamed.read(4)
    streamed.reset(REFUSED_STREAM)
    reply = client.reply()
    assert (reply.refusal, reply["Retry-After"]) == ((429, "unavailable"), "1")


FAILURES = {
    "reset": lambda stream: stream.reset(INTERNAL_ERROR),
    "reset without an error": lambda stream: stream.reset(NO_ERROR),
    "close": lambda stream: stream.connection.close(),
}
BAD_HEADS = {
    "no status": lambda stream: stream.send_head({"a": "b"}),
    "101": lambda stream: stream.send_head({":status": "101"}),
    "700": lambda stream: stream.send_head({":status": "700"}),
    "line break": lambda stream: stream.send_head({**OK, "a": "b\r\nc: d"}),
    "many fields": lambda stream: stream.send_head([*OK.items(), *[("a", "b")] * 1001]),
}


@pytest.mark.parametrize("fail", (FAILURES | BAD_HEADS).values(), ids=FAILURES | BAD_HEADS)
def test_a_write_that_may_have_run_is_not_resent(gateway, server, fail):
    client = gateway.start("POST", "/", body=b"once")
    stream = server.take_stream()
    answer_all(server)
    fail(stream)
    reply = client.reply()
    assert (reply.status, reply["Retry-After"]) == (502, None)


@pytest.mark.parametrize("fail", FAILURES.values(), ids=FAILURES)
def test_a_cut_reply_never_passes_for_whole(gateway, server, fail):
    client = gateway.start()
    stream = server.take_stream().send_head(OK).send(b"part")
    client.read_head()
    assert client.read_chunk() == b"part"
    fail(stream)
    with pytest.raises(Closed):
        client.read_chunk()


def test_a_client_that_leaves_cancels_only_its_stream(gateway, server):
    leaving = gateway.start()
    abandoned = server.take_stream()
    staying = gateway.start()
    wanted = server.take_stream()
    leaving.reset()
    assert abandoned.error() == CANCEL
    for _ in range(3):  # Data for a stream that is gone must still earn the connection's credit.
        abandoned.credit = 16 * MIB
        abandoned.send(bytes(16 * MIB))
    wanted.reply()
    assert (staying.reply().body, len(server.shared)) == (b"ok", 1)


def test_an_answer_before_the_uploads_end_is_a_success(connect2, gateway, server):
    request = connect2(gateway).post(bytes(MIB))
    stream = server.take_stream()
    stream.reading = False
    stream.reply(403, body=b"no")
    stream.reset(NO_ERROR)
    assert (request.whole().status, request.whole().body) == (403, b"no")


def test_a_slow_client_holds_up_only_its_own_stream(connect2, kube, server):
    slow = connect2(kube).start("GET", LOG)
    slow.reading = False
    stream, body = server.take_stream().send_head(OK), random.Random(1).randbytes(2 * MIB)
    sent = stream.send_until_blocked(body)
    assert sent < 512 * KIB
    answer_all(server)
    assert (kube.get("/version").status, len(server.shared)) == (200, 1)
    slow.read_on()
    stream.send(body[sent:], end=True)
    assert slow.whole().body == body


def test_a_late_reply_times_out_alone(serve, server):
    gateway = serve(backend(server.url, timeout="300ms"))
    assert gateway.get().status == 504
    assert server.take_stream().error() == CANCEL


def test_a_server_that_stops_answering_pings_loses_all_its_streams(serve, server):
    kube = serve(backend(server.url, protocol="kubernetes"), settings(timeouts={"stall": "2s"}))
    clients = [kube.start("GET", LOG) for _ in range(2)]
    for _ in clients:
        connection = server.take_stream().send_head(OK).connection
    wait_for(lambda: connection.pings >= 2, "a PING after one that was answered")
    connection.answers_pings = False
    for client in clients:
        with pytest.raises(Closed):
            client.reply()


def test_an_idle_connection_is_retired(serve, server):
    answer_all(server)
    gateway = serve(backend(server.url), settings(timeouts={"upstreamIdle": "200ms"}))
    assert gateway.get().status == 200
    server.shared[0].wait_until_closed()
    assert server.shared[0].goaways == [(0, NO_ERROR)]
    assert gateway.get().status == 200


def test_a_server_that_cannot_serve_http2_is_unreachable(serve, new_http2_upstream, dead_url):
    for url in dead_url.replace("http", "h2c"), new_http2_upstream(max_streams=0).url:
        assert serve(backend(url)).get().refusal[0] == 503


def test_only_proved_callers_share_http2_to_an_apiserver(
    serve, new_http2_upstream, authority, keys
):
    server = new_http2_upstream(authority.server())
    server.answer_all(b"HTTP/1.1")
    answer_all(server)
    kube = serve(
        backend(server.url, protocol="kubernetes", tls={"caFile": authority.file}),
        settings(authentication={"tokenFile": keys}),
    )
    assert kube.get("/version", ALICE).body == b""
    assert kube.get("/version").body == kube.get("/version", bearer("wrong")).body == b"HTTP/1.1"
    assert len(server.shared[0].streams) == 1


@pytest.mark.parametrize("coding", ["identity", "gzip"])
@pytest.mark.parametrize("client_version", [1, 2])
@pytest.mark.parametrize("server_version", [1, 2])
def test_the_last_event_of_a_streamed_list_needs_nothing_to_push_it_out(
    serve, connect2, upstream, server, server_version, client_version, coding
):
    ending = {"metadata": {"annotations": {"k8s.io/initial-events-end": "true"}}}
    events = [{"type": "ADDED", "object": {"metadata": {"name": str(n)}}} for n in range(200)]
    lines = [
        json.dumps(e).encode() + b"\n" for e in [*events, {"type": "BOOKMARK", "object": ending}]
    ]
    pieces = list(map(gzip.compress, lines)) if coding == "gzip" else lines
    fields = {"content-type": "application/json", "content-encoding": coding}
    target = "/api/v1/pods?watch=true&sendInitialEvents=true&allowWatchBookmarks=true"
    target += "&resourceVersionMatch=NotOlderThan"

    kube = serve(backend((upstream if server_version == 1 else server).url, protocol="kubernetes"))
    client = (kube.connect() if client_version == 1 else connect2(kube)).start("GET", target)
    if server_version == 1:
        call = upstream.take()
        call.start_stream(fields)
        send = call.send_chunk
    else:
        send = server.take_stream().send_head(OK | fields).send
    for piece in pieces:
        send(piece)

    body = b"".join(pieces)
    head = client.read_head() if client_version == 1 else client.head()
    read = client.read_chunked if client_version == 1 else client.read
    assert (head["content-encoding"], read(len(body))) == (coding, body)
    kube.wait_until(seats=0)
    time.sleep(GLANCE)
    assert client.is_silent(0.01) if client_version == 1 else not client.ended


@pytest.fixture
def grpc_channel(serve):
    def fail(request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such model")

    methods = {
        "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    service = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("t", methods)]
    )
    port = service.add_insecure_port("127.0.0.1:0")
    service.start()
    gateway = serve(backend(f"h2c://127.0.0.1:{port}", maxBodyBytes=1000))
    address = gateway.url.removeprefix("http://")
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel
    service.stop(None)


def test_grpc_streams_both_ways_past_the_body_limit_and_keeps_its_status(grpc_channel):
    messages, answers = [random.Random(n).randbytes(100 * KIB) for n in range(40)], []

    def in_turn():
        for count, message in enumerate(messages, 1):
            yield message
            wait_for(lambda count=count: len(answers) == count, "an answer")

    call = grpc_channel.stream_stream("/t/Echo")(in_turn(), timeout=3 * PATIENCE)
    for answer in call:
        answers.append(answer)
    assert (answers, call.code()) == (messages, grpc.StatusCode.OK)

    with pytest.raises(grpc.RpcError) as failure:
        grpc_channel.unary_unary("/t/Fail")(b"", timeout=PATIENCE)
    assert failure.value.code() == grpc.StatusCode.NOT_FOUND
    assert failure.value.details() == "no such model"


def test_claiming_to_be_grpc_lifts_no_limit_from_an_api_route(serve, server):
    gateway = serve(backend(server.url, maxBodyBytes=1000))
    fields = {"Content-Type": "application/grpc"}
    assert gateway.start("POST", "/v1/completions", fields, bytes(1001)).reply().status == 413
