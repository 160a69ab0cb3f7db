"""Reloading on SIGHUP and on changed files, while requests run."""

import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import pytest

from harness.certificates import Authority
from harness.gateway import ANY_PORT, write_objects
from harness.objects import TRUST_LOOPBACK, backend, bearer, caller, level, schema, settings
from harness.traffic import steady_traffic
from harness.waiting import wait_for

PODS = "/api/v1/namespaces/a/pods"
MAPS = "/api/v1/namespaces/a/configmaps"
EVERYONE = "system:unauthenticated"


def reloads(gateway, result="success"):
    return gateway.metrics().total("fairgate_config_reloads_total", result=result)


def replace(path, objects):
    write_objects(path.with_suffix(".new"), objects).replace(path)


def reload(gateway, *objects, result="success"):
    before = reloads(gateway, result)
    if objects:
        replace(gateway.folder / "fairgate.yaml", objects)
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: reloads(gateway, result) > before, f"a reload's {result}")


def seats(gateway):
    return gateway.metrics().total("fairgate_backend_seats")


def level_of(gateway):
    return gateway.get(PODS)["X-Fairgate-Priority-Level"]


def queues(count):
    return {"queues": count, "handSize": 1, "queueLengthLimit": 100}


def test_queues_counters_and_connections_carry_on(serve, upstream):
    gateway = serve(backend(upstream.url, seats=1))
    clients = [gateway.start() for _ in range(3)]
    gateway.wait_until(seats=1, waiting=2)
    reload(gateway, backend(upstream.url, seats=2))
    gateway.wait_until(seats=2, waiting=1)
    upstream.answer_all()
    assert [client.reply().status for client in clients] == [200] * 3
    pooled = len(upstream.connections)
    reload(gateway, backend(upstream.url, seats=3))
    assert clients[0].start().reply().status == 200
    assert len(upstream.connections) == pooled
    assert gateway.metrics().apf("dispatched_requests_total") == 4


def test_a_request_finishes_on_a_backend_that_was_removed(serve, new_upstream):
    old, new = new_upstream(), new_upstream()
    gateway = serve(backend(old.url, name="old", seats=1))
    clients = [gateway.start() for _ in range(2)]
    gateway.wait_until(seats=1, waiting=1)
    new.answer_all(b"new")
    reload(gateway, backend(new.url, name="new"))
    assert gateway.get().body == b"new"
    old.answer_all(b"old")
    assert [client.reply().body for client in clients] == [b"old"] * 2


def test_a_changed_token_file_needs_no_signal(serve, upstream, keys):
    upstream.answer_all()
    gateway = serve(
        backend(upstream.url, passPaths=["/"]), settings(authentication={"tokenFile": keys})
    )
    client = gateway.start(fields=bearer("alice-key"))
    assert client.reply().status == 200
    Path(keys).write_text("carol-key,carol,4\n")
    wait_for(lambda: gateway.get("/", bearer("carol-key")).status == 200, "the new key")
    assert client.start(fields=bearer("alice-key")).reply().status == 401
    assert reloads(gateway) == 1


def test_a_config_maps_swapped_link_and_a_new_file_are_noticed(serve, upstream, tmp_path):
    (mount := tmp_path / "mount").mkdir()

    def publish(count):
        (mount / f"..{count}").mkdir()
        write_objects(mount / f"..{count}/backend.yaml", [backend(upstream.url, seats=count)])
        (mount / "..data_tmp").symlink_to(f"..{count}")
        (mount / "..data_tmp").replace(mount / "..data")

    publish(4)
    (mount / "backend.yaml").symlink_to("..data/backend.yaml")
    by_file, by_folder = serve("-f", mount / "backend.yaml"), serve("-f", mount)
    publish(8)
    shutil.rmtree(mount / "..4")
    wait_for(lambda: seats(by_file) == seats(by_folder) == 8, "the new seats")
    replace(mount / "gateway.yaml", [settings(replicas=2)])
    wait_for(lambda: seats(by_folder) == 4, "the new file")


@pytest.mark.parametrize("name", ["backend.yaml", "schemas.yaml"])
def test_an_empty_missing_or_cut_file_changes_nothing(serve, upstream, tmp_path, name):
    upstream.answer_all()
    main = backend(upstream.url, protocol="kubernetes", seats=100)
    files = {"backend.yaml": [main], "schemas.yaml": [level("a", 50), schema("a", EVERYONE)]}
    flags = [
        x for n, objects in files.items() for x in ("-f", write_objects(tmp_path / n, objects))
    ]
    gateway, path = serve(*flags, "--debug-headers"), tmp_path / name

    with steady_traffic(gateway.url, PODS, "GET") as seen:
        for cause, spoil in [
            ("is empty", lambda: path.write_text("")),
            ("cannot be read", path.unlink),
            ("quot", lambda: path.write_text('kind: FlowSchema\nmetadata: {name: "cu')),
        ]:
            spoil()
            reload(gateway, result="failure")

            def is_logged(cause=cause):
                return any(name in x and cause in x for x in gateway.stderr.splitlines())

            wait_for(is_logged, f"a line that says {cause}")
            assert gateway.metrics().total("fairgate_config_last_reload_successful") == 0
            assert (level_of(gateway), seats(gateway)) == ("a", 100)
        replace(path, [*files[name], level("b", 50), schema("b", "team-b")])
        wait_for(lambda: reloads(gateway) == 1, "the complete file")
    assert set(seen) == {200}
    assert gateway.metrics().apf("nominal_limit_seats", priority_level="b") > 0
    assert gateway.metrics().total("fairgate_config_last_reload_successful") == 1


def test_what_needs_a_restart_is_named_and_nothing_else_changes(serve, upstream):
    gateway = serve(backend(upstream.url, seats=4), settings(listeners=[{"address": ANY_PORT}]))
    moved = settings(listeners=[{"address": "127.0.0.2:0"}])
    reload(gateway, backend(upstream.url, seats=8), moved, result="failure")
    wait_for(
        lambda: "addresses, or which of them have tls, needs a restart" in gateway.stderr, "it"
    )
    assert seats(gateway) == 4


def test_a_configuration_from_a_pipe_is_never_read_again(serve, upstream, tmp_path):
    source, pipe = write_objects(tmp_path / "a.yaml", [backend(upstream.url)]), tmp_path / "pipe"
    subprocess.run(["mkfifo", pipe], check=True)
    with subprocess.Popen(["cp", source, pipe]):
        gateway = serve("-f", pipe)
    reload(gateway, result="failure")
    wait_for(lambda: "cannot be read again" in gateway.stderr, "the log line")


def test_a_new_certificate_is_used_once_its_key_has_come(serve, upstream, authority, tmp_path):
    upstream.answer_all()
    files = authority.files()
    gateway = serve(
        backend(upstream.url), settings(listeners=[{"address": ANY_PORT, "tls": files}])
    )
    early = gateway.connect(authority.client())
    renewed = Authority(tmp_path / "renewed")
    new_files = renewed.files()

    shutil.copy(new_files["certFile"], files["certFile"])
    wait_for(lambda: reloads(gateway, "failure"), "the mismatch to be seen")
    assert gateway.connect(authority.client()).start().reply().status == 200
    shutil.copy(new_files["keyFile"], files["keyFile"])
    wait_for(lambda: reloads(gateway), "the reload")
    assert gateway.connect(renewed.client()).start().reply().status == 200
    assert early.start().reply().status == 200


def test_a_self_signed_certificate_stays(serve, upstream, authority):
    def objects(**tls):
        return backend(upstream.url), settings(listeners=[{"address": ANY_PORT, "tls": tls}])

    def certificate():
        return ssl.get_server_certificate(("127.0.0.1", int(gateway.url.rpartition(":")[2])))

    gateway = serve(*objects())
    before = certificate()
    reload(gateway, *objects(clientCAFile=authority.file))
    assert certificate() == before


def test_a_servers_new_authority_is_used_for_new_requests(serve, new_upstream, authority, tmp_path):
    (upstream := new_upstream(authority.server())).answer_all()
    shutil.copy(authority.file, trusted := tmp_path / "trusted.crt")
    gateway = serve(backend(upstream.url, tls={"caFile": str(trusted)}))
    assert gateway.get().status == 200
    shutil.copy(Authority(tmp_path / "other").file, trusted)
    reload(gateway)
    assert gateway.get().status == 503
    shutil.copy(authority.file, trusted)
    wait_for(lambda: gateway.get().status == 200, "the right authority")


@pytest.mark.threaded
def test_watches_logs_and_tunnels_outlive_reloads_and_their_level(serve, upstream):
    rest = [backend(upstream.url, protocol="kubernetes"), settings(drainTimeout="100ms")]
    gateway = serve(
        *rest, level("a", 50), schema("a", EVERYONE), "--debug-headers", "--threads", "2"
    )
    streams = []
    for target in [PODS + "?watch=1", PODS + "/b/log?follow=true"]:
        client = gateway.start("GET", target)
        (call := upstream.take()).start_stream({"Content-Type": "application/json"})
        assert client.read_head().status == 200
        streams.append((call.send_chunk, client.read_chunked))
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    client = gateway.start("GET", PODS + "/b/exec", upgrade)
    (call := upstream.take()).wire.send(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    )
    assert client.read_head().status == 101
    streams += [(call.wire.send, client.read), (client.send, call.wire.read)]

    for number in range(5):
        reload(gateway, *rest, *([level("a", number), schema("a", EVERYONE)] if number < 2 else []))
        assert client.is_silent()
        for send, read in streams:
            send(line := b'{"n": %d}\n' % number)
            assert read(len(line)) == line
    assert len(upstream.calls) == 3
    upstream.answer_all()
    assert level_of(gateway) == "global-default"


@pytest.mark.threaded
def test_a_level_may_lose_queues_while_finished_writes_hold_their_seats(serve, upstream):
    def objects(count):
        main = backend(upstream.url, protocol="kubernetes", seats=20)
        trust = settings(authentication=TRUST_LOOPBACK)
        return main, trust, level("a", 500, queues(count)), schema("a", "writers")

    gateway = serve(*objects(64), "--threads", "2")
    for _ in range(50):
        gateway.start("GET", MAPS + "?watch=1&resourceVersion=1")
        upstream.take().start_stream()
    upstream.answer_all()
    writers = [(gateway.connect(), caller(f"user-{n // 2}", "writers")) for n in range(40)]
    for turn in range(21):
        for client, fields in writers:
            client.start("PUT", MAPS + "/m", fields, b"{}")
        reload(gateway, *objects(64 if turn % 2 else 1))
        assert [client.reply().status for client, _ in writers] == [200] * 40
    gateway.wait_until(seats=0)
    assert gateway.start("PUT", MAPS + "/m", writers[0][1], b"{}").reply().status == 200


@pytest.mark.threaded
def test_100_reloads_and_a_drain_under_load_fail_nothing(serve, new_upstream):
    servers = [new_upstream(), new_upstream()]

    def objects(turn):
        urls = [server.url for server in servers[: 1 + turn % 2]]
        # Few shares, or the stream would hold the only seat of `default` and strand its queue.
        own = [level("a", 1 + turn % 10, queues(1 + turn % 7)), schema("a", EVERYONE)]
        return backend(*urls, seats=3 + turn % 5), *(own if turn % 3 else [])

    gateway = serve(*objects(0), "--threads", "2")
    stream = gateway.start("GET", "/events")
    (call := servers[0].take()).start_stream()
    assert stream.read_head().status == 200
    for server in servers:
        server.answer_all()

    with steady_traffic(gateway.url) as seen:
        for turn in range(1, 101):
            reload(gateway, *objects(turn))
            call.send_chunk(b"%d" % turn)
            assert stream.read_chunk() == b"%d" % turn
        gateway.process.terminate()
        wait_for(lambda: seen["refused"] == 4, "every client to have been sent away")
    call.finish()
    assert stream.read_chunk() == b""
    assert gateway.process.wait(10) == 0
    assert set(seen) == {200, "refused"}
    assert seen[200] == sum(len(server.calls) for server in servers) - 1
