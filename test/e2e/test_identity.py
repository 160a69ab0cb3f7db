"""Who the caller is, and which credentials travel on."""

import pytest

from harness.objects import TRUST_LOOPBACK, backend, bearer, caller, settings
from harness.wire import CHUNKED


@pytest.fixture(autouse=True)
def _upstream_answers(upstream):
    upstream.answer_all()


def identity(gateway):
    entry = gateway.access_log()[-1]
    return entry["user"], sorted(entry["groups"])


ANONYMOUS = ("system:anonymous", ["system:unauthenticated"])
ALICE = ("alice", ["developers", "system:authenticated", "team-a"])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (bearer("alice-key"), ALICE),
        ({"authorization": "bearer alice-key"}, ALICE),
        ({"x-api-key": "alice-key"}, ALICE),
        (bearer("bob-key"), ("bob", ["system:authenticated", "team-b"])),
    ],
)
def test_a_key_names_its_owner_and_is_not_forwarded(serve, upstream, keys, fields, expected):
    gateway = serve(backend(upstream.url), settings(authentication={"tokenFile": keys}))
    assert gateway.get("/v1/models", fields).status == 200
    assert identity(gateway) == expected
    assert "-key" not in str(upstream.calls[0].request.fields)


@pytest.mark.parametrize(
    "fields",
    [{}, bearer("wrong"), bearer("alice-ke"), bearer(""), {"Authorization": "Basic alice-key"}],
)
def test_with_a_token_file_an_unproved_caller_gets_401(serve, upstream, keys, fields):
    gateway = serve(backend(upstream.url), settings(authentication={"tokenFile": keys}))
    reply = gateway.get("/v1/models", fields)
    assert reply.status == 401
    assert reply["WWW-Authenticate"].startswith("Bearer")
    assert reply.json()["error"]["message"]
    assert not upstream.calls


def test_a_bad_key_is_refused_before_the_body_is_read(serve, upstream, keys):
    gateway = serve(backend(upstream.url), settings(authentication={"tokenFile": keys}))
    client = gateway.start("POST", "/v1/chat/completions", {"Content-Length": "1000"})
    assert client.reply().status == 401


def test_anonymous_callers_can_be_let_in(serve, upstream, keys):
    authentication = {"tokenFile": keys, "anonymous": True}
    gateway = serve(backend(upstream.url), settings(authentication=authentication))
    assert gateway.get("/v1/models").status == 200
    assert identity(gateway) == ANONYMOUS


def test_a_key_that_the_gateway_did_not_check_is_the_upstreams_business(gateway, upstream):
    assert gateway.get("/", bearer("theirs")).status == 200
    assert upstream.calls[0].request["Authorization"] == "Bearer theirs"
    assert identity(gateway) == ANONYMOUS


def test_anonymous_callers_are_told_apart_by_address(gateway):
    for source in "127.0.0.2", "127.0.0.3", "127.0.0.2":
        gateway.connect(source=source).start().reply()
    first, other, again = (entry["flow"] for entry in gateway.access_log(3))
    assert first == again != other


def test_made_up_keys_earn_an_address_at_most_sixteen_flows(gateway):
    client = gateway.connect()
    for number in range(100):
        client.start(fields=bearer(f"made-up-{number}")).reply()
    assert 1 < len({entry["flow"] for entry in gateway.access_log(100)}) <= 16


def test_the_backends_own_key_replaces_the_callers(serve, upstream, tmp_path):
    (tmp_path / "upstream.key").write_text("ours\n")
    credentials = {"bearerTokenFile": str(tmp_path / "upstream.key")}
    gateway = serve(backend(upstream.url, credentials=credentials))
    assert gateway.get("/v1/models", bearer("theirs")).status == 200
    assert upstream.calls[0].request["Authorization"] == "Bearer ours"
    assert gateway.get("/flush_cache").status == 404


def test_a_guarded_backend_passes_only_known_routes_and_its_pass_paths(serve, upstream, keys):
    gateway = serve(
        backend(upstream.url, passPaths=["/health"]), settings(authentication={"tokenFile": keys})
    )
    for path in "/v1/models", "/health", "/health?verbose":
        assert gateway.get(path, bearer("alice-key")).status == 200, path
    for path in "/flush_cache", "/healthy", "/":
        reply = gateway.get(path, bearer("alice-key"))
        assert reply.status == 404, path
        assert "passPaths" in reply.json()["error"]["message"]
    assert len(upstream.calls) == 3


@pytest.mark.parametrize(
    ("token", "expected"), [("alice-key", ALICE), ("unknown-to-the-gateway", ANONYMOUS)]
)
def test_on_kubernetes_a_token_only_classifies_and_passes_through(
    serve, upstream, keys, token, expected
):
    gateway = serve(
        backend(upstream.url, protocol="kubernetes"), settings(authentication={"tokenFile": keys})
    )
    assert gateway.get("/api", bearer(token)).status == 200
    assert upstream.calls[-1].request["Authorization"] == f"Bearer {token}"
    assert identity(gateway) == expected


@pytest.mark.parametrize("protocol", ["kubernetes", "inference"])
@pytest.mark.parametrize(("source", "expected"), [("127.0.0.1", ALICE), ("127.0.0.2", ANONYMOUS)])
def test_only_a_trusted_peer_may_name_the_caller_and_never_to_the_upstream(
    serve, upstream, protocol, source, expected
):
    gateway = serve(
        backend(upstream.url, protocol=protocol), settings(authentication=TRUST_LOOPBACK)
    )
    extras = [("x-remote-uid", "1"), ("X-REMOTE-EXTRA-scope", "all")]
    fields = caller("alice", "team-a", "developers") + extras
    assert gateway.connect(source=source).start("GET", "/api", fields).reply().status == 200
    assert identity(gateway) == expected
    assert "x-remote" not in str(upstream.calls[0].request.fields).lower()


@pytest.mark.parametrize(
    "fields",
    [caller("root", "system:masters"), {"Impersonate-User": "system:kube-scheduler"}],
    ids=["X-Remote-User", "Impersonate-User"],
)
def test_by_default_no_claim_is_believed(kube, fields):
    kube.get("/api/v1/pods", fields)
    assert kube.access_log()[0]["priorityLevel"] == "global-default"
    assert identity(kube) == ANONYMOUS


def test_identity_comes_neither_from_trailers_nor_from_hop_by_hop_fields(serve, upstream):
    gateway = serve(backend(upstream.url), settings(authentication=TRUST_LOOPBACK))
    client = gateway.start("POST", "/", CHUNKED)
    client.send(b"0\r\nX-Remote-User: alice\r\n\r\n")
    client.reply()
    client.start(fields=[("Connection", "X-Remote-User"), *caller("alice")]).reply()
    assert [entry["user"] for entry in gateway.access_log(2)] == ["system:anonymous"] * 2
    assert not upstream.calls[0].request.trailers


def test_identity_does_not_stick_to_a_connection(serve, upstream, keys):
    gateway = serve(backend(upstream.url), settings(authentication={"tokenFile": keys}))
    client = gateway.start("GET", "/v1/models", bearer("alice-key"))
    assert client.reply().status == 200
    assert client.start("GET", "/v1/models").reply().status == 401


@pytest.mark.parametrize("checked", [True, False])
def test_no_key_is_ever_written_out(serve, upstream, keys, checked):
    upstream.handler = lambda call: None
    authentication = {"tokenFile": keys} if checked else {}
    gateway = serve(
        backend(upstream.url, seats=1, maxQueueWait="500ms"),
        settings(authentication=authentication),
        "--debug-headers",
    )
    gateway.start("GET", "/v1/models", bearer("alice-key"))
    gateway.wait_until(seats=1)
    written = [
        gateway.admin("/debug/api_priority_and_fairness/dump_requests?includeRequestDetails=1").body
    ]
    for key in "alice-key", "mistyped-key":
        reply = gateway.get(f"/v1/models?api_key={key}", bearer(key))
        written += [reply.body, reply.fields]
    written += [gateway.admin("/metrics").body, gateway.access_log(2), gateway.stderr]
    assert "alice-key" not in str(written)
    assert "mistyped-key" not in str(written)
