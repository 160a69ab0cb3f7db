"""The gateway in front of a real kube-apiserver, with kubectl and a client-go informer."""

import base64
import contextlib
import itertools
import json
import random
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import yaml

from harness import parts
from harness.cluster import ADMIN, JSON, Cluster, whoami
from harness.gateway import ROOT, fairgate, write_objects
from harness.objects import backend, bearer, caller, level, schema
from harness.waiting import wait_for
from harness.wire import Wire

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("apiserver")]

ALICE = bearer("alice-token")
UIDS = ["X-Kubernetes-PF-FlowSchema-UID", "X-Kubernetes-PF-PriorityLevel-UID"]
SCHEMAS = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
PROTOBUF = "application/vnd.kubernetes.protobuf"
WHOAMI = "auth whoami -o jsonpath={.status.userInfo.username}"


@pytest.fixture(scope="module")
def cluster(apiserver):
    return Cluster(apiserver)


@pytest.fixture(scope="module")
def carol(cluster):
    return cluster.issue("carol", "/O=team-a/O=a,b/CN=carol")


@pytest.fixture
def front(serve, cluster):
    return serve(*cluster.front(), "--debug-headers")


def schema_for(cluster, gateway, fields, **options):
    reply = cluster.call("GET", "/api", fields, url=gateway.url, **options)
    return reply["X-Fairgate-Flow-Schema"]


def config_map(name, value="small"):
    metadata = {"name": name}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": value}}


@contextlib.contextmanager
def informer(cluster, log, url, credential, *flags):
    """Yields a function that returns the lines that it has printed."""
    command = [parts.program("informer"), *cluster.client_flags(url, credential), *flags]
    with parts.running(command, log, lambda: {"synced", "watch"} <= set(log.read_text().split())):
        yield lambda: log.read_text().splitlines()


# ---- Identity ----


@pytest.mark.parametrize(
    ("credential", "user"), [("admin-token", "token-admin"), ("admin", "admin")]
)
def test_kubectl_and_an_informer_work(cluster, front, tmp_path, credential, user):
    def kubectl(arguments, stdin=""):
        return cluster.kubectl(
            f"-n {user} {arguments}", url=front.url, credential=credential, stdin=stdin
        )

    cluster.namespace(user)
    assert kubectl(WHOAMI) == user
    assert kubectl(f"{WHOAMI} --as=dave") == "dave"
    flags = [*cluster.client_flags(front.url, credential), f"--namespace={user}"]
    watch = [parts.program("kubectl"), "--kubeconfig=/dev/null", f"--cache-dir={tmp_path}", *flags]
    watch += ["get", "configmaps", "--watch", "-o", "jsonpath={.data.key}"]
    watched = tmp_path / "watch.log"

    with informer(cluster, tmp_path / "informer.log", front.url, credential, flags[-1]) as lines:
        assert "created" in kubectl("apply -f -", json.dumps(config_map("one", "before")))
        with parts.running(watch, watched, lambda: "before" in watched.read_text()):
            assert "configured" in kubectl("apply -f -", json.dumps(config_map("one", "after")))
            wait_for(lambda: "after" in watched.read_text(), "the event")
        assert kubectl("get configmap one -o jsonpath={.data.key}") == "after"
        assert "deleted" in kubectl("delete configmap one")
        wait_for(lambda: "delete one" in lines(), "the informer")
        assert lines()[-3:] == ["add one", "update one", "delete one"]
    assert {entry["user"] for entry in front.access_log()} == {user, "dave"}


def test_a_certificate_arrives_with_its_groups(cluster, front, carol):
    groups = cluster.kubectl("auth whoami -o json", url=front.url, credential=carol)
    assert set(json.loads(groups)["status"]["userInfo"]["groups"]) == {
        "team-a",
        "a,b",
        "system:authenticated",
    }


def test_unproved_claims_gain_nothing(cluster, front, carol):
    forged = caller("admin", "system:masters")
    posing = [("Impersonate-User", "admin"), ("Impersonate-Group", "system:masters")]
    for certificate, fields, seen_as, status in [
        (None, [], "system:anonymous", 403),
        (None, forged, "system:anonymous", 403),
        (None, posing, "system:anonymous", 403),
        (None, [*bearer("wrong").items(), *forged], "system:anonymous", 401),
        (None, [*ALICE.items(), *forged], "alice", 403),
        (None, [*ALICE.items(), *posing], "alice", 403),
        (carol, [("x-remote-group", "system:masters"), *forged], "carol", 403),
        (carol, posing, "carol", 403),
        (carol, ADMIN, "carol", 403),
        ("front-proxy-client", forged, "system:anonymous", 403),
    ]:
        logged = len(front.access_log(0))
        reply = cluster.call(
            "GET", "/api/v1/secrets", fields, url=front.url, certificate=certificate
        )
        assert reply.status == status
        assert reply["X-Fairgate-Priority-Level"] != "exempt"
        assert front.access_log(logged + 1)[-1]["user"] == seen_as


def test_an_allowed_impersonation_is_classified_as_its_target(cluster, front):
    node = {"Impersonate-User": "system:node:n", "Impersonate-Group": "system:nodes"}
    assert schema_for(cluster, front, ADMIN) == "exempt"
    assert schema_for(cluster, front, {**ADMIN, **node}) == "system-nodes"
    assert schema_for(cluster, front, node, certificate="admin") == "system-nodes"
    assert schema_for(cluster, front, {**ALICE, **node}) == "global-default"


def test_a_websocket_token_names_its_caller(cluster, front):
    token = base64.urlsafe_b64encode(b"node-token").decode().rstrip("=")
    fields = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(bytes(16)).decode(),
        "Sec-WebSocket-Protocol": f"base64url.bearer.authorization.k8s.io.{token}, other",
    }
    reply = front.connect(cluster.tls()).start("GET", "/api/v1/secrets?watch=1", fields).reply()
    assert reply["X-Fairgate-Flow-Schema"] == "system-nodes"
    assert token not in json.dumps(front.access_log()) + front.stderr


def test_a_front_proxy_certificate_that_is_a_users_serves_nobody(serve, cluster, carol):
    gateway = serve(*cluster.front(front_proxy="admin"))
    reply = cluster.call("GET", "/api/v1/secrets", (), url=gateway.url, certificate=carol)
    assert reply.refusal == (502, "bad-gateway")
    assert "--requestheader-client-ca-file" in reply.json()["message"]


def test_a_new_front_proxy_certificate_is_checked_before_it_serves(front, cluster, carol):
    assert whoami(front.connect(cluster.tls(carol))) == "carol"
    write_objects(front.folder / "fairgate.yaml", cluster.front(front_proxy="admin"))
    front.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in front.stderr, "the reload")
    assert whoami(front.connect(cluster.tls(carol))) == 502


def test_the_gateways_admin_is_never_shown_to_a_caller(serve, cluster, carol, dead_url):
    gateway = serve(*cluster.front(dead_url.replace("http", "https"), cluster.url))
    callers = [
        (None, ALICE, "alice"),
        (None, {}, 403),
        (None, bearer("no"), 401),
        (carol, {}, "carol"),
    ]

    def ask_everyone():
        for certificate, fields, wanted in callers * 2:
            assert whoami(gateway.connect(cluster.tls(certificate)), fields) == wanted

    ask_everyone()  # Some of these are retried, since one server is dead.

    upgrade = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}
    for certificate, fields, user in [
        (None, ALICE, "alice"),
        (None, {}, "system:anonymous"),
        (carol, {}, "carol"),
    ]:
        target = "/api/v1/namespaces/default/pods/p/exec"
        reply = cluster.call(
            "POST", target, {**fields, **upgrade}, url=gateway.url, certificate=certificate
        )
        assert f'User "{user}" cannot' in reply.json()["message"]
    ask_everyone()

    write_objects(gateway.folder / "fairgate.yaml", cluster.front(seats=77))
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in gateway.stderr, "the reload")
    ask_everyone()


def test_a_resumed_tls_session_carries_no_identity(serve_tls, cluster):
    gateway = serve_tls("--kubeconfig", cluster.folder / "admin.kubeconfig")
    context, address = cluster.tls(), urlsplit(gateway.url)
    first = gateway.connect(context)
    assert whoami(first, ADMIN) == "token-admin"
    for fields, wanted in [((), 403), (ALICE, "alice")]:
        plain = socket.create_connection((address.hostname, address.port))
        session = first.socket.session
        with context.wrap_socket(plain, server_hostname=address.hostname, session=session) as again:
            assert again.session_reused
            assert whoami(Wire(again), fields) == wanted


def test_a_flood_of_bad_tokens_costs_little_and_spares_the_known(cluster, front):
    def flood(lane):
        client = front.connect(cluster.tls())
        bad = (bearer(f"bad-{lane}-{number}") for number in range(200))
        return {client.start("GET", "/api", fields).reply().refusal for fields in bad}

    def failures():
        lines = cluster.call("GET", "/metrics").body.decode().splitlines()
        wanted = 'authentication_attempts{result="error"}'
        return sum(float(line.split()[-1]) for line in lines if line.startswith(wanted))

    alice, before, start = front.connect(cluster.tls()), failures(), time.monotonic()
    assert whoami(alice, ALICE) == "alice"
    with ThreadPoolExecutor(5) as pool:
        floods = pool.map(flood, range(5))
        assert {whoami(alice, ALICE) for _ in range(20)} == {"alice"}
        assert whoami(front.connect(cluster.tls(), "127.0.0.2"), bearer("bob-token")) == "bob"
        assert set().union(*floods) == {(401, "unauthorized"), (429, "unavailable")}
    assert 50 <= failures() - before <= 60 + 20 * (time.monotonic() - start)


# ---- The cluster's objects ----


def test_our_uids_are_the_apiservers_own(cluster, front, carol):
    def acting_as(user, *groups):
        fields = [*ADMIN.items(), ("Impersonate-User", user)]
        return None, fields + [("Impersonate-Group", group) for group in groups]

    callers = [
        *((None, bearer(f"{name}-token")) for name in ["admin", "alice", "bob", "node"]),
        *((certificate, ()) for certificate in [None, carol, "fairgate"]),
        acting_as("system:kube-scheduler"),
        acting_as("dave", "team-b", "monitors"),
        *(acting_as(f"system:serviceaccount:{space}:robot") for space in ["ci", "kube-system"]),
    ]
    paths = [
        "/healthz",
        "/version",
        "/apis/apps",
        "/api/v1/nodes/none",
        "/api/v1/nodes/none/status",
    ]
    for start, resource in [("/api/v1", "events"), ("/apis/coordination.k8s.io/v1", "leases")]:
        paths += [f"{start}/namespaces/none/{resource}{name}" for name in ["", "/none"]]
    paths += ["/api/v1/pods", "/api/v1/namespaces/none/pods/none/status"]
    requests = list(itertools.product(callers, ["GET", "POST", "PUT", "DELETE"], paths))
    custom = yaml.safe_load_all((ROOT / "test/data/apf/custom.yaml").read_text())

    def uids(url, certificate, fields, method="GET", path="/api"):
        target = f"{path}?dryRun=All" if method != "GET" else path
        reply = cluster.call(method, target, fields, url=url, certificate=certificate)
        return [reply[name] for name in UIDS]

    with cluster.having(*filter(None, custom), level("last", 1), schema("last", "marker")):
        marker = acting_as("someone", "marker")
        last = cluster.call("GET", f"{SCHEMAS}/last").json()["metadata"]["uid"]
        for url in [cluster.url, front.url]:
            wait_for(lambda url=url: uids(url, *marker)[0] == last, "the last schema to apply")
        seen = set()
        for who, method, path in random.Random(1).sample(requests, 250):
            direct = uids(cluster.url, *who, method, path)
            assert uids(front.url, *who, method, path) == direct, (who, method, path)
            seen.add(direct[0])
        assert len(seen - {None}) >= 12


def test_objects_apply_and_go_and_a_bad_one_is_named(cluster, front):
    bad = schema("misspelt", "team-a")
    bad["metadata"]["annotations"] = {"fairgate/distinguisher": "nonsense"}
    with cluster.having(bad, level("live", 10), schema("live", "team-a")):
        wait_for(lambda: schema_for(cluster, front, ALICE) == "live", "the new schema")
        wait_for(lambda: 'FlowSchema "misspelt" is not applied' in front.stderr, "the warning")
    wait_for(lambda: schema_for(cluster, front, ALICE) == "global-default", "the schema to go")


def kubeconfig(cluster, path, **user):
    config = yaml.safe_load((cluster.folder / "admin.kubeconfig").read_text())
    config["clusters"][0]["cluster"]["certificate-authority"] = str(cluster.folder / "ca.crt")
    config["users"].append({"name": "other", "user": user})
    config["users"].pop(0)
    config["contexts"].append({"name": "other", "context": {"cluster": "local", "user": "other"}})
    return ["--kubeconfig", write_objects(path, [config]), "--context", "other"]


def follows(gateway):
    return "the cluster has" in gateway.stderr


@pytest.fixture
def serve_tls(serve, cluster):
    certificate, key = cluster.pair("serving").values()
    flags = ["--tls-cert-file", certificate, "--tls-private-key-file", key, "--debug-headers"]
    return lambda *given: serve(*given, *flags)


def test_missing_rbac_is_named_and_a_rotated_token_is_used(serve_tls, cluster, tmp_path):
    token = tmp_path / "token"
    token.write_text("bob-token\n")
    gateway = serve_tls(*kubeconfig(cluster, tmp_path / "config", tokenFile=str(token)))
    assert "list and watch on flowschemas and prioritylevelconfigurations" in gateway.stderr
    assert schema_for(cluster, gateway, bearer("node-token")) == "system-nodes"
    assert not follows(gateway)

    (tmp_path / "next").write_text("admin-token\n")
    (tmp_path / "next").replace(token)
    wait_for(lambda: follows(gateway), "the objects")
    assert "-token" not in gateway.stderr


def test_the_guides_rbac_is_enough_and_its_manifest_is_valid(serve_tls, cluster, tmp_path):
    guide = (ROOT / "docs/kubernetes.md").read_text().replace("\\\n", "")
    certificate, key = cluster.pair("fairgate").values()
    user = {"client-certificate": certificate, "client-key": key}
    gateway = serve_tls(*kubeconfig(cluster, tmp_path / "config", **user))
    assert not follows(gateway)
    for command in re.findall(r"^kubectl (create clusterrole.*)", guide, re.MULTILINE):
        assert "created" in cluster.kubectl(command)
    wait_for(lambda: follows(gateway), "the objects")

    manifest = guide.rpartition("```yaml")[2].partition("```")[0]
    assert "created" in cluster.kubectl("create --dry-run=server -f -", stdin=manifest)


def test_tokens_are_resolved_with_no_kubeconfig(serve_tls, cluster):
    trust = {"caFile": str(cluster.folder / "ca.crt")}
    gateway = serve_tls(backend(cluster.url, protocol="kubernetes", tls=trust))
    assert schema_for(cluster, gateway, bearer("node-token")) == "system-nodes"


@pytest.mark.parametrize("gives", ["token", "certificate", "nothing"])
def test_an_exec_plugin_is_run(serve_tls, cluster, tmp_path, gives):
    certificate, key = ((cluster.folder / f"admin.{end}").read_text() for end in ["crt", "key"])
    status = {
        "token": {"token": "admin-token"},
        "certificate": {"clientCertificateData": certificate, "clientKeyData": key},
        "nothing": {"secret": "admin-token"},
    }[gives]
    script = """import json, os
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert info["spec"]["cluster"]["server"].startswith("https://127.0.0.1")
print(json.dumps({**info, "status": json.loads(os.environ["STATUS"])}))"""
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": sys.executable,
        "args": ["-c", script],
        "env": [{"name": "STATUS", "value": json.dumps(status)}],
        "provideClusterInfo": True,
    }
    gateway = serve_tls(*kubeconfig(cluster, tmp_path / "config", exec=plugin))
    wanted = "gave no credential" if gives == "nothing" else "the cluster has"
    wait_for(lambda: wanted in gateway.stderr, wanted)
    assert "admin-token" not in gateway.stderr


def test_check_and_explain_read_the_cluster(cluster, tmp_path):
    late = schema("late", "team-a")
    late["spec"]["matchingPrecedence"] = 600
    files = ["-f", write_objects(tmp_path / "new.yaml", [level("late", 255), late])]
    live = kubeconfig(cluster, tmp_path / "config", token="admin-token")
    with cluster.having(level("early", 10), schema("early", "team-a")):
        uid = cluster.call("GET", f"{SCHEMAS}/early").json()["metadata"]["uid"]
        checked = fairgate("check", *live, *files)
        explained = fairgate("explain", *live, *files, "--user=a", "--group=team-a", "GET", "/api")
        named = fairgate("explain", *live, "--uid", uid)

    assert 'can never match: "early" takes its requests first' in checked.stderr
    changes = [
        line.split() for line in checked.stdout.partition("Against the cluster")[2].splitlines()
    ]
    assert ["workload-low", "236", "118"] in changes
    assert ["late", "-", "300"] in changes
    assert uid in explained.stdout
    assert "late (600)" in explained.stdout.partition("Shadows")[2]
    assert named.stdout.split()[:3] == ["Flow", "schema", "early"]
    assert fairgate("explain", *live, "--uid", uid).returncode == 1

    refused = fairgate("check", *kubeconfig(cluster, tmp_path / "config", token="bob-token"))
    assert refused.returncode == 1
    assert "lacks RBAC" in refused.stderr


# ---- Costs, refusals and several apiservers ----


def test_a_list_costs_what_it_returned_in_any_encoding(cluster, front):
    path = cluster.namespace("costly")
    cluster.fill(path, count=5, size=90_000)
    reader = {**ADMIN, "Impersonate-User": "system:kube-controller-manager"}

    def seats(target, fields):
        reply = cluster.call("GET", target, {**reader, **fields}, url=front.url)
        assert reply.status == 200
        assert reply["Content-Encoding"] == fields.get("Accept-Encoding")
        return int(reply["X-Fairgate-Seats"])

    assert seats(path, {}) == 1
    for fields in [{}, {"Accept": PROTOBUF}, {"Accept": "*/*", "Accept-Encoding": "gzip"}]:
        assert [seats(path, fields) for _ in range(2)] == [5, 5]
    assert [seats(f"{path}?labelSelector=none", {}) for _ in range(2)] == [5, 1]

    client = front.connect(cluster.tls())
    head = client.start("GET", f"{path}?watch=1&resourceVersion=0", reader).read_head()
    assert head["X-Fairgate-Seats"] == "5"
    assert client.read_chunked(450_000).count(b'"ADDED"') == 5
    front.wait_until(seats=0)


def test_the_apiservers_refusals_pass_unchanged_and_are_counted_apart(cluster, front):
    path = cluster.namespace("frugal")
    quotas = "/api/v1/namespaces/frugal/resourcequotas"
    spent = {"count/configmaps": "0"}
    quota = {"metadata": {"name": "none"}, "spec": {"hard": spent}}
    quota = cluster.call("POST", quotas, body=quota).json()
    cluster.call(
        "PUT", f"{quotas}/none/status", body={**quota, "status": {"hard": spent, "used": spent}}
    )
    doomed = cluster.namespace("doomed")
    cluster.call("DELETE", "/api/v1/namespaces/doomed")

    for target, fields, words in [
        (path, ADMIN, "exceeded quota"),
        (doomed, ADMIN, "being terminated"),
        (path, ALICE, "cannot create"),
    ]:
        request = ("POST", f"{target}?dryRun=All", fields, config_map("one"))
        wait_for(lambda r=request, w=words: w in cluster.call(*r).body.decode(), words)
        reply = cluster.call(*request, url=front.url)
        assert reply.refusal == (403, None)
        assert reply.body == cluster.call(*request).body

    assert [entry.get("reason") for entry in front.access_log(3)] == ["quota", "admission", None]
    metrics = front.metrics()
    for reason in ["quota", "admission"]:
        assert metrics.total("fairgate_upstream_refusals_total", reason=reason) == 1
    assert metrics.total("fairgate_rejected_requests_total") == 0


def test_stopping_one_of_two_apiservers_fails_nothing_and_no_informer_lists_again(
    serve, cluster, tmp_path
):
    path = cluster.namespace("rolling")
    done = []

    def load(name):
        client, statuses = gateway.connect(cluster.tls()), set()
        fields, body = {**ADMIN, **JSON}, json.dumps(config_map(name)).encode()
        while not done:
            statuses.add(client.start("POST", path, fields, body).reply().status)
            statuses.add(client.start("GET", path, fields).reply().status)
            statuses.add(client.start("DELETE", f"{path}/{name}", fields).reply().status)
            time.sleep(0.02)
        return statuses

    with contextlib.ExitStack() as second, contextlib.ExitStack() as stack:
        url = second.enter_context(parts.another_apiserver(cluster.folder, cluster.url))
        gateway = serve(*cluster.front(cluster.url, url))
        informers = [
            stack.enter_context(
                informer(
                    cluster,
                    tmp_path / f"{n}.log",
                    gateway.url,
                    "admin-token",
                    "--namespace=rolling",
                    f"--content-type={kind}",
                )
            )
            for n, kind in enumerate(["application/json"] * 2 + [PROTOBUF] * 2)
        ]
        loads = stack.enter_context(ThreadPoolExecutor(3)).map(load, "abc")
        stack.callback(done.append, True)
        wait_for(lambda: all("delete a" in lines() for lines in informers), "the load to start")

        second.close()
        cluster.call("POST", path, body=config_map("afterwards"), url=gateway.url)
        wait_for(lambda: all("add afterwards" in lines() for lines in informers), "the informers")
        done.append(True)
        assert set().union(*loads) == {200, 201}
        assert [lines().count("list") for lines in informers] == [1] * 4
        assert sum(lines().count("watch") for lines in informers) > 4
