"""WebSocket and SPDY tunnels, by hand and by kubectl."""

import contextlib
import random
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import parts, pod
from harness.client import request
from harness.gateway import ANY_PORT
from harness.objects import backend, bearer, settings
from harness.waiting import PATIENCE
from harness.wire import Wire, encode

KIB, MIB = 1 << 10, 1 << 20
EXEC = f"{pod.PATH}/exec?command=sh"
WATCH = "/api/v1/pods?watch=true"


def upgrade(protocol="websocket"):
    return {"Connection": "Upgrade", "Upgrade": protocol}


def switching(protocol="websocket"):
    return encode("HTTP/1.1 101 Switching Protocols", upgrade(protocol), None)


def open_tunnel(gateway, upstream, target=EXEC, fields=()):
    """The client's end and the server's."""
    client = gateway.start("GET", target, {**upgrade(), **dict(fields)})
    server = upstream.take().wire
    server.send(switching())
    assert client.read_head().status == 101
    return client, server


@pytest.mark.parametrize(
    ("method", "asked", "protocol"),
    [("GET", "h2c, WebSocket", "websocket"), ("POST", "spdy/3.1", "SPDY/3.1")],
)
def test_bytes_beyond_either_head_pass_but_only_after_the_101(
    kube, upstream, method, asked, protocol
):
    upstream.answer_all()
    assert kube.get("/version").status == 200  # leaves an idle connection
    upstream.handler = None

    versions = [("X-Stream-Protocol-Version", "v5"), ("X-Stream-Protocol-Version", "v4")]
    fields = [("Connection", "keep-alive, UPGRADE"), ("Upgrade", asked), ("X-Remote-User", "root")]
    client = kube.connect()
    client.send(request(method, EXEC, fields + versions) + b"early")
    call = upstream.take()
    assert (call.request["Connection"], call.request["Upgrade"]) == ("Upgrade", protocol)
    assert call.request.all("X-Stream-Protocol-Version") == ["v5", "v4"]
    assert "X-Remote-User" not in call.request
    assert len(upstream.connections) == 2
    assert call.wire.is_silent()

    call.wire.send(switching(protocol) + b"eager")
    reply = client.read_head()
    assert (reply.status, reply["Connection"], reply["Upgrade"]) == (101, "Upgrade", protocol)
    assert (client.read(5), call.wire.read(5)) == (b"eager", b"early")


@pytest.mark.parametrize(
    ("method", "fields", "body"),
    [
        ("GET", upgrade("h2c"), None),
        ("GET", {"Upgrade": "websocket"}, None),
        ("DELETE", upgrade(), None),
        ("POST", upgrade(), b"body"),
    ],
)
def test_any_other_upgrade_is_an_ordinary_request(kube, upstream, method, fields, body):
    client = kube.start(method, EXEC, fields, body)
    call = upstream.take()
    assert "Upgrade" not in call.request
    call.wire.send(switching(fields["Upgrade"]))
    assert client.reply().status == 502


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (encode("HTTP/1.1 403 Forbidden", {}, b"no"), 403),
        (encode("HTTP/1.1 500 Oops", {}, b"no"), 500),
        (encode("HTTP/1.1 200 OK", {}, b"ok"), 502),
        (encode("HTTP/1.1 302 Found", {"Location": "/"}, b""), 502),
        (switching("SPDY/3.1"), 502),
    ],
)
def test_without_the_right_101_both_connections_close(kube, upstream, answer, status):
    client = kube.connect()
    client.send(request("GET", EXEC, upgrade()) + request("GET", "/smuggled"))
    server = upstream.take().wire
    server.send(answer)
    assert client.reply().status == status
    assert client.read_to_close() == server.read_to_close() == b""
    assert len(upstream.calls) == 1


def test_an_upgrade_that_may_have_run_is_not_repeated(gateway, upstream):
    client = gateway.start("GET", "/socket", upgrade())
    upstream.take().wire.close()
    assert client.reply().status == 502


@pytest.mark.parametrize("order", [1, -1], ids=["client first", "server first"])
def test_back_pressure_and_half_close(kube, upstream, order):
    first, second = open_tunnel(kube, upstream)[::order]
    data = random.Random(1).randbytes(32 * MIB)
    sent = first.send_until_blocked(data)
    assert sent < len(data) * 3 / 4
    first.shut_sending()
    assert second.read_to_close() == data[:sent]
    second.send(b"last words")
    second.shut_sending()
    assert first.read_to_close() == b"last words"
    (entry,) = kube.access_log()
    assert entry["status"] == 101


@pytest.mark.parametrize("order", [1, -1], ids=["client", "server"])
def test_a_side_that_breaks_ends_the_tunnel(kube, upstream, order):
    first, second = open_tunnel(kube, upstream)[::order]
    first.send(b"bye")
    assert second.read(3) == b"bye"
    first.reset()
    assert second.read_to_close() == b""
    assert kube.access_log()


def test_a_silent_tunnel_lasts_unless_it_is_half_closed(serve, upstream):
    brief = dict.fromkeys(["stall", "idle", "upstreamIdle"], "300ms")
    gateway = serve(backend(upstream.url, timeout="1s"), settings(timeouts=brief))
    client, server = open_tunnel(gateway, upstream, "/socket")
    assert client.is_silent(1.3)
    client.shut_sending()
    assert client.read_to_close() == server.read_to_close() == b""


def test_an_exec_that_is_never_answered_times_out(serve, upstream):
    kube = serve(backend(upstream.url, protocol="kubernetes", timeout="300ms"))
    assert kube.get(EXEC, upgrade()).refusal == (504, "upstream-timeout")


def test_an_upgrade_waits_for_a_seat_as_its_path_would_and_then_frees_it(serve, upstream):
    kube = serve(backend(upstream.url, protocol="kubernetes"))
    for target in WATCH, "/api/v1/pods":
        client = kube.start("GET", target, upgrade())
        call = upstream.take()
        assert kube.metrics().apf("current_executing_seats") > 0
        call.wire.send(switching())
        assert "X-Kubernetes-PF-FlowSchema-UID" in client.read_head()
        kube.wait_until(seats=0)


def test_tunnels_count_as_long_running(serve, upstream):
    gateway = serve(backend(upstream.url), settings(bounds={"longRunning": 1}))
    client, _ = open_tunnel(gateway, upstream, "/socket")
    assert gateway.get("/socket", upgrade()).status == 429
    client.reset()
    gateway.access_log(2)
    open_tunnel(gateway, upstream, "/socket")


def test_a_guarded_inference_backend_tunnels_only_on_its_pass_paths(serve, upstream, keys):
    gateway = serve(
        backend(upstream.url, passPaths=["/v1/realtime"]),
        settings(authentication={"tokenFile": keys}),
    )
    for target in "/control", "/v1/responses", "/v1/models":
        assert gateway.get(target, upgrade() | bearer("alice-key")).status == 404
    assert gateway.get("/v1/realtime", upgrade()).status == 401
    open_tunnel(gateway, upstream, "/v1/realtime", bearer("alice-key"))


@pytest.mark.threaded
def test_exec_works_beside_requests_that_share_http2(serve, new_http2_upstream, authority, keys):
    def echo(call):
        assert call.wire.socket.selected_alpn_protocol() == "http/1.1"
        call.wire.send(switching(call.request["Upgrade"]))
        call.wire.send(call.wire.read(KIB))

    def execute(number):
        method, protocol = [("POST", "SPDY/3.1"), ("GET", "websocket")][number % 2]
        client = kube.start(method, EXEC, upgrade(protocol) | alice)
        assert kube.get("/api/v1/namespaces", alice).status == 200
        assert client.read_head().status == 101
        data = random.Random(number).randbytes(KIB)
        client.send(data)
        return client.read(KIB) == data

    server, alice = new_http2_upstream(authority.server()), bearer("alice-key")
    server.handler, server.stream_handler = echo, lambda stream: stream.reply()
    kube = serve(
        backend(server.url, protocol="kubernetes", tls={"caFile": authority.file}),
        settings(authentication={"tokenFile": keys}),
        *["--threads", "2"],
    )
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(execute, range(50)))
    assert len(server.connections) == 50
    assert 1 <= len(server.shared) <= 2


@pytest.fixture(params=["websocket", "SPDY/3.1"])
def kubectl(request, serve, new_upstream, authority, tmp_path, monkeypatch):
    """The command line. Afterwards, every upgrade must have been to this protocol."""
    for feature in "REMOTE_COMMAND", "PORT_FORWARD":
        monkeypatch.setenv(
            f"KUBECTL_{feature}_WEBSOCKETS", str(request.param == "websocket").lower()
        )
    upstream = new_upstream(authority.server())
    upstream.handler = pod.serve
    gateway = serve(
        backend(upstream.url, protocol="kubernetes", tls={"caFile": authority.file}),
        settings(listeners=[{"address": ANY_PORT, "tls": authority.files()}]),
    )
    (tmp_path / "kubeconfig").touch()
    yield [
        parts.program("kubectl"),
        *[f"--kubeconfig={tmp_path}/kubeconfig", f"--cache-dir={tmp_path}/cache", "--token=any"],
        *[f"--server={gateway.url}", f"--certificate-authority={authority.file}", "-n", "default"],
    ]
    assert {call.request["Upgrade"] for call in upstream.calls} == {None, request.param}


def test_kubectl_executes_copies_and_reads_logs(kubectl, tmp_path):
    def run(arguments, stdin=b""):
        command = [*kubectl, *arguments.split()]
        return subprocess.check_output(command, input=stdin, timeout=3 * PATIENCE)

    data = random.Random(1).randbytes(MIB)
    assert run("exec -i pod -- cat", data) == data
    (tmp_path / "here").write_bytes(data)
    run(f"cp {tmp_path}/here pod:{tmp_path}/there")
    assert (tmp_path / "there").read_bytes() == data
    assert run("logs --follow pod") == pod.LOG


def test_kubectl_forwards_a_port(kubectl, tmp_path):
    log = tmp_path / "kubectl.log"
    command = [*kubectl, "port-forward", "--address=127.0.0.1", "pod", ":80"]
    with parts.running(command, log, lambda: "-> 80" in log.read_text()):
        port = int(re.findall(r":(\d+) -> 80", log.read_text())[0])
        with contextlib.closing(Wire(socket.create_connection(("127.0.0.1", port)))) as local:
            data = random.Random(1).randbytes(100 * KIB)
            local.send(data)
            assert local.read(len(data)) == data
