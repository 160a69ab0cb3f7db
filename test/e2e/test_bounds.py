"""Sizes, counts and times that no client may exceed."""

import socket

import pytest

from harness.client import request
from harness.objects import backend, settings
from harness.waiting import wait_for
from harness.wire import CHUNKED, LAST_CHUNK, chunk

PODS = "/api/v1/namespaces/a/pods"
APISERVER_BODY_LIMIT = 3 << 20


def post(gateway, target, size, chunked):
    if not chunked:
        return gateway.start("POST", target, body=bytes(size)).reply()
    client = gateway.start("POST", target, CHUNKED)
    client.send(chunk(bytes(size)) + LAST_CHUNK)
    return client.reply()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_kubernetes_body_may_be_as_large_as_the_apiserver_allows(kube, upstream, chunked):
    upstream.answer_all()
    assert post(kube, PODS, APISERVER_BODY_LIMIT, chunked).status == 200
    assert len(upstream.calls[0].body()) == APISERVER_BODY_LIMIT

    refused = post(kube, PODS, APISERVER_BODY_LIMIT + 1, chunked)
    assert (refused.status, refused.json()["reason"]) == (413, "RequestEntityTooLarge")
    assert len(upstream.calls) == 1


@pytest.mark.parametrize(("fixture", "target"), [("kube", PODS + "/b/proxy/x"), ("gateway", "/")])
def test_proxied_and_inference_bodies_may_be_larger(request, upstream, fixture, target):
    upstream.answer_all()
    assert post(request.getfixturevalue(fixture), target, 8 << 20, chunked=False).status == 200
    assert len(upstream.calls[0].body()) == 8 << 20


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("buffer", [4096, 1 << 20], ids=["streamed", "buffered"])
def test_a_backend_sets_its_own_body_limit(serve, upstream, buffer, chunked):
    upstream.answer_all()
    gateway = serve(
        backend(upstream.url, maxBodyBytes=500_000), settings(bounds={"requestBufferBytes": buffer})
    )
    assert post(gateway, "/", 500_000, chunked).status == 200
    assert post(gateway, "/", 500_001, chunked).status == 413


def test_a_head_must_arrive_in_time_however_steadily_it_trickles(serve, upstream):
    client = serve(backend(upstream.url), settings(timeouts={"head": "300ms"})).connect()
    client.send(b"GET / HTTP/1.1\r\nName: ")

    def dropped():
        client.send(b"x")
        return not client.is_silent(0.05)

    wait_for(dropped, "the client to be dropped")
    assert client.read_to_close()[:12] in (b"", b"HTTP/1.1 408")


def test_a_client_that_says_nothing_is_dropped(serve, upstream):
    quick = settings(timeouts={"head": "200ms", "idle": "200ms"})
    assert serve(backend(upstream.url), quick).connect().read_to_close() == b""


def test_an_idle_client_is_dropped_but_not_one_that_waits_for_a_reply(serve, upstream):
    client = serve(backend(upstream.url), settings(timeouts={"idle": "500ms"})).start()
    call = upstream.take()
    assert client.is_silent(1.6)
    call.reply()
    assert client.reply().status == 200
    assert client.read_to_close() == b""


def test_requests_that_take_no_seats_have_a_bound_of_their_own(serve, upstream):
    gateway = serve(
        backend(upstream.url, protocol="kubernetes"), settings(bounds={"longRunning": 2})
    )
    targets = [PODS + "/b/proxy/x", PODS + "/b/log"]
    clients = []
    for target in targets:
        clients.append(gateway.start("GET", target))
        upstream.take().start_stream()
    upstream.answer_all()
    for target in targets:
        refused = gateway.get(target)
        assert refused.status == 429
        assert int(refused["Retry-After"]) >= 1
    assert gateway.get(PODS).status == 200
    assert gateway.get(PODS + "?watch=1").status == 200

    clients[0].reset()
    wait_for(lambda: gateway.get(targets[1]).status == 200, "a place to come free")


def test_when_buffers_are_full_the_caller_who_holds_most_is_refused(serve, upstream):
    bounds = {"requestBufferBytes": "1Mi", "replyBufferBytes": "1Mi", "bufferBytes": "4Mi"}
    gateway = serve(backend(upstream.url), settings(bounds=bounds))
    upstream.answer_all()
    hoarders = [gateway.start("PUT", "/", {"Content-Length": "1000000"}) for _ in range(8)]
    for hoarder in hoarders:
        hoarder.send(bytes(900_000))
    refused = wait_for(lambda: [c for c in hoarders if not c.is_silent(0.01)], "a refusal")
    assert refused[0].reply().status == 429

    modest = gateway.connect(source="127.0.0.2").start("PUT", "/", body=bytes(700_000))
    assert modest.reply().status == 200


@pytest.mark.parametrize("target", [PODS, PODS + "?watch=1"])
def test_a_body_that_is_awaited_must_come_in_time(serve, upstream, target):
    quick = settings(timeouts={"stall": "200ms"})
    gateway = serve(backend(upstream.url, protocol="kubernetes"), quick)
    assert gateway.start("GET", target, {"Content-Length": "5"}).reply().status == 408


def test_a_pipelined_request_that_the_clients_end_cut_short_is_dropped(kube, upstream):
    client = kube.connect()
    unfinished = request("POST", PODS + "/b/proxy/x", {"Content-Length": "5"})
    client.send(request("GET", PODS) + unfinished)
    first = upstream.take()
    client.socket.shutdown(socket.SHUT_WR)
    client.socket.recv(1, socket.MSG_PEEK)  # The gateway has seen the end, and probes.
    first.reply()
    assert kube.access_log(2)[1]["cut"] == "client-left"
