"""TLS towards clients and towards upstreams."""

import os
import random
import ssl
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.gateway import ANY_PORT
from harness.objects import backend, settings
from harness.wire import Closed


@pytest.fixture
def listener(authority):
    return {"address": ANY_PORT, "tls": authority.files()}


def test_large_bodies_cross_tls_on_both_sides(serve, new_upstream, authority, listener):
    upstream = new_upstream(authority.server())
    upstream.handler = lambda call: call.reply(body=call.body())
    gateway = serve(
        backend(upstream.url, tls={"caFile": authority.file}), settings(listeners=[listener])
    )
    assert gateway.url.startswith("https://")
    client = gateway.connect(authority.client())
    for size in 1, 16384, 16385, 10 << 20:
        body = random.Random(size).randbytes(size)
        assert client.start("PUT", "/", body=body).reply().body == body
    assert len(upstream.connections) == 1


def test_the_apiservers_flags_turn_tls_on(serve, upstream, authority):
    certificate, key = authority.files().values()
    flags = ["--tls-cert-file", certificate, "--tls-private-key-file", key]
    upstream.answer_all()
    gateway = serve("--upstream", upstream.url, *flags)
    assert gateway.connect(authority.client()).start().reply().status == 200


def test_a_failed_handshake_harms_nobody_else(serve, upstream, authority, listener, tmp_path):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), settings(listeners=[listener]))
    assert not gateway.start().read_to_close().startswith(b"HTTP/1.1 2")
    with pytest.raises(ssl.SSLCertVerificationError):
        gateway.connect(Authority(tmp_path / "other").client())
    assert gateway.connect(authority.client()).start().reply().status == 200
    assert len(upstream.calls) == 1


def test_a_client_that_never_shakes_hands_is_dropped(serve, upstream, listener):
    quick = settings(listeners=[listener], timeouts={"handshake": "200ms"})
    assert serve(backend(upstream.url), quick).connect().read_to_close() == b""


def test_a_tls_client_that_leaves_the_queue_is_noticed(serve, upstream, authority, listener):
    gateway = serve(backend(upstream.url, seats=1), settings(listeners=[listener]))
    gateway.connect(authority.client()).start()
    upstream.take()
    waiting = gateway.connect(authority.client()).start()
    gateway.wait_until(seats=1, waiting=1)
    waiting.close()
    gateway.wait_until(seats=1)


@pytest.mark.parametrize(
    ("issued_to", "trusted", "server_name", "accepted"),
    [
        ("127.0.0.1", True, None, True),
        ("llama.test", True, "llama.test", True),
        ("127.0.0.1", False, None, False),
        ("127.0.0.2", True, None, False),
        ("llama.test", True, None, False),
        ("llama.test", True, "other.test", False),
    ],
)
def test_an_upstream_must_prove_its_name(
    serve, new_upstream, authority, issued_to, trusted, server_name, accepted
):
    context, names = authority.server(issued_to), []
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    upstream = new_upstream(context)
    upstream.answer_all()
    tls = {"caFile": authority.file} if trusted else {}
    tls |= {"serverName": server_name} if server_name else {}
    gateway = serve(backend(upstream.url, tls=tls))

    assert gateway.get().status == (200 if accepted else 503)
    assert len(upstream.calls) == accepted
    assert set(names) == {server_name}  # an address is never sent as a server name
    assert accepted or "certificate" in gateway.stderr


@pytest.mark.parametrize("close_notify", [True, False])
def test_a_reply_that_ends_by_closing_is_whole_only_after_close_notify(
    serve, new_upstream, authority, close_notify
):
    upstream = new_upstream(authority.server())
    client = serve(backend(upstream.url, tls={"caFile": authority.file})).start()
    call = upstream.take()
    call.wire.send(b"HTTP/1.1 200 OK\r\n\r\nbody")
    head = client.read_head()
    if close_notify:
        call.wire.send_close_notify()
        assert client.read_body(head).body == b"body"
    else:
        call.wire.close()
        with pytest.raises(Closed):
            client.read_body(head)


def test_a_forged_certificate_proves_nobody_and_harms_nobody_else(
    serve, upstream, authority, listener
):
    certificate, key = authority.files("mallory.test").values()
    genuine = ssl.PEM_cert_to_DER_cert(Path(certificate).read_text())
    Path(certificate).write_text(ssl.DER_cert_to_PEM_cert(genuine[:-1] + bytes([genuine[-1] ^ 1])))
    forger = authority.client()
    forger.load_cert_chain(certificate, key)
    listener["tls"]["clientCAFile"] = authority.file
    gateway = serve(backend(upstream.url), settings(listeners=[listener]))

    bystander = gateway.connect(authority.client())
    assert bystander.start().reply().status == 401
    assert gateway.connect(forger).start().reply().status == 401
    os.write(bystander.socket.fileno(), b"\x17\x03")  # A record's start, whose rest is on its way.
    assert bystander.is_silent()
