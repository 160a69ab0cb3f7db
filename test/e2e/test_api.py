"""The flowcontrol API on the admin listener, as real kubectl uses it."""

import contextlib
import json
import os
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml

from harness import parts
from harness.certificates import Authority
from harness.client import Client
from harness.gateway import ANY_PORT, ROOT, Gateway, fairgate, write_objects
from harness.objects import FLOWCONTROL, Object, backend, bearer, level, schema, settings
from harness.upstream import Upstream
from harness.waiting import PATIENCE, wait_for
from harness.wire import Message

Serve = Callable[..., Gateway]
SCHEMAS = f"/apis/{FLOWCONTROL}/flowschemas"
AUTO_UPDATE = "apf.kubernetes.io/autoupdate-spec"
LEVEL = "prioritylevelconfiguration"
LEVELS = f"/apis/{FLOWCONTROL}/{LEVEL}s"


class Managed:
    """A gateway, and kubectl pointed at its admin listener."""

    def __init__(self, gateway: Gateway, authority: Authority) -> None:
        self.gateway = gateway
        self.authority = authority
        self.environment = {**os.environ, "HOME": str(gateway.folder), "KUBECONFIG": os.devnull}

    def command(self, line: str, *more: str | Path, user: str = "admin") -> list[str | Path]:
        flags = [f"--server={self.gateway.admin_url}"]
        if self.gateway.admin_url.startswith("https"):
            flags += [f"--certificate-authority={self.authority.file}", f"--token={user}-key"]
        return [parts.program("kubectl"), *flags, *line.split(), *more]

    def run(self, line: str, *more: str | Path, user: str = "admin") -> subprocess.CompletedProcess:
        command = self.command(line, *more, user=user)
        return subprocess.run(
            command, capture_output=True, text=True, env=self.environment, timeout=3 * PATIENCE
        )

    def kubectl(self, line: str, *more: str | Path) -> str:
        result = self.run(line, *more)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def refused(self, line: str, *more: str | Path, user: str = "admin") -> str:
        result = self.run(line, *more, user=user)
        assert result.returncode != 0, result.stdout
        return result.stderr

    def file(self, *objects: Object) -> Path:
        return write_objects(self.gateway.folder / "manifest.yaml", objects)

    def start(self, method: str, target: str, body: Any = None) -> Client:
        fields = {**bearer("admin-key"), "Host": "localhost", "Content-Type": "application/json"}
        if method == "PATCH":
            fields["Content-Type"] = "application/merge-patch+json"
        client = Client(self.gateway.admin_url, self.authority.client())
        return client.start(method, target, fields, body and json.dumps(body).encode())

    def call(self, method: str, target: str, body: Any = None) -> Message:
        with contextlib.closing(self.start(method, target, body)) as client:
            return client.reply()

    def get(self, kind: str, name: str) -> Object:
        """Empty if there is no such object."""
        reply = self.call("GET", f"/apis/{FLOWCONTROL}/{kind}s/{name}")
        return reply.json() if reply.status == 200 else {}

    def schema_for(self, user: str) -> str | None:
        return self.gateway.get("/v1/models", bearer(f"{user}-key"))["X-Fairgate-Flow-Schema"]

    def kill(self) -> None:
        self.gateway.process.kill()
        self.gateway.process.wait()
        self.gateway.process.returncode = 0  # the harness takes any other end for a crash


@pytest.fixture
def manage(
    serve: Serve, upstream: Upstream, authority: Authority, keys: str, tmp_path: Path
) -> Iterator[Callable[..., Managed]]:
    upstream.answer_all()
    started: list[Managed] = []

    def start(
        *given: Object | str, interval: str = "1h", protocol: str = "kubernetes", **spec: Any
    ) -> Managed:
        admin = {"address": ANY_PORT, "tls": authority.files(), "maintenanceInterval": interval}
        spec = {
            "admin": admin,
            "authentication": {"tokenFile": keys},
            "stateDir": str(tmp_path / "state"),
            **spec,
        }
        gateway = serve(
            settings(**spec), backend(upstream.url, protocol=protocol), "--debug-headers", *given
        )
        started.append(Managed(gateway, authority))
        return started[-1]

    yield start
    for each in started:  # the harness reads metrics in plain HTTP from a gateway that still runs
        each.gateway.process.terminate()
        each.gateway.process.wait(PATIENCE)


def rows(table: str) -> dict[str, list[str]]:
    return {line.split()[0]: line.split()[1:] for line in table.splitlines()}


def dangling(flow_schema: Object) -> tuple[str, str]:
    [condition] = flow_schema["status"]["conditions"]
    return condition["status"], condition["reason"]


def test_kubectl_reads_from_a_plain_admin_listener(kube: Gateway, authority: Authority) -> None:
    api = Managed(kube, authority)
    assert "fairgate" in api.kubectl("version")
    assert set(rows(api.kubectl("api-resources --no-headers"))) == {"flowschemas", f"{LEVEL}s"}
    assert "By default 8" in api.kubectl(f"explain {LEVEL}.spec.limited.limitResponse.queuing")
    assert "nonResourceURLs" in api.kubectl("explain flowschema --recursive")
    assert "Dangling" in api.kubectl("describe flowschema probes")
    table = rows(api.kubectl("get flowschemas"))
    assert list(table)[:3] == ["NAME", "exempt", "probes"]
    assert table["system-nodes"][:3] == ["system", "500", "ByUser"]
    assert rows(api.kubectl(f"get {LEVEL}s"))["system"][:5] == ["Limited", "30", "64", "6", "50"]

    def specs(objects: list[Object]) -> dict[tuple[str, str], Object]:
        return {(each["kind"], each["metadata"]["name"]): each["spec"] for each in objects}

    real = list(yaml.safe_load_all((ROOT / "test/data/apf/defaults.yaml").read_text()))
    dump = api.kubectl(f"get flowschemas,{LEVEL}s -o yaml")
    assert specs(yaml.safe_load(dump)["items"]) == specs(real[0].get("items", real))
    assert "admin.tls" in api.refused("delete flowschema probes")


def test_kubectl_applies_and_deletes(manage: Callable[..., Managed]) -> None:
    api = manage(protocol="inference")
    wanted = schema("team", "team-a")
    assert "created (server dry run)" in api.kubectl("apply --dry-run=server -f", api.file(wanted))
    assert not api.get("flowschema", "team")
    assert "created" in api.kubectl("apply -f", api.file(wanted))
    assert dangling(api.get("flowschema", "team")) == ("True", "NotFound")
    assert api.schema_for("alice") == "default"

    both = {"apiVersion": "v1", "kind": "List", "items": [wanted, level("team", 5, {})]}
    assert api.kubectl("apply -f", api.file(both)).split()[1::2] == ["unchanged", "created"]
    assert dangling(api.get("flowschema", "team")) == ("False", "Found")
    assert api.get(LEVEL, "team")["spec"]["limited"]["limitResponse"]["queuing"]["queues"] == 64
    assert (api.schema_for("alice"), api.schema_for("bob")) == ("team", "default")

    wanted = schema("team", "team-b")
    del wanted["spec"]["distinguisherMethod"]
    assert "+        name: team-b" in api.run("diff -f", api.file(wanted)).stdout
    assert "configured" in api.kubectl("apply -f", api.file(wanted))
    assert api.get("flowschema", "team")["spec"] == wanted["spec"]
    assert (api.schema_for("alice"), api.schema_for("bob")) == ("default", "team")
    assert "leave out --server-side" in api.refused("apply --server-side -f", api.file(wanted))

    api.kubectl("delete --dry-run=server flowschema team")
    assert api.schema_for("bob") == "team"
    api.kubectl("delete flowschema team")
    assert api.schema_for("bob") == "default"
    assert "NotFound" in api.refused("get flowschema team")


def test_kubectl_changes_an_object_in_every_way(manage: Callable[..., Managed]) -> None:
    api = manage()
    api.kubectl("create -f", api.file(schema("team", "team-a")))
    assert "AlreadyExists" in api.refused("create -f", api.file(schema("team", "team-a")))
    first = api.get("flowschema", "team")
    api.kubectl("label flowschema team tier=gold")
    api.kubectl("annotate flowschema team fairgate/distinguisher=address")
    assert api.kubectl("get flowschemas -l tier=gold -o name").endswith("k8s.io/team\n")
    assert list(rows(api.kubectl("get flowschemas --field-selector=metadata.name=probes"))) == [
        "NAME",
        "probes",
    ]
    patches = {
        "strategic": '{"spec":{"matchingPrecedence":11}}',
        "merge": '{"spec":{"matchingPrecedence":12}}',
        "json": '[{"op":"replace","path":"/spec/matchingPrecedence","value":13}]',
    }
    for precedence, (kind, patch) in enumerate(patches.items(), 11):
        api.kubectl(f"patch flowschema team --type={kind} -p", patch)
        assert api.get("flowschema", "team")["spec"]["matchingPrecedence"] == precedence
    api.environment["KUBE_EDITOR"] = "sed -i s/team-a/team-b/"
    api.kubectl("edit flowschema team")
    edited = api.get("flowschema", "team")
    assert edited["spec"] == {**schema("team", "team-b")["spec"], "matchingPrecedence": 13}
    assert edited["metadata"]["generation"] == 5

    assert "Conflict" in api.refused("replace -f", api.file(first))
    api.kubectl("replace -f", api.file(schema("team", "team-a")))
    replaced = api.get("flowschema", "team")
    assert (replaced["spec"], replaced["metadata"]["uid"]) == (
        first["spec"],
        first["metadata"]["uid"],
    )


def test_a_bad_manifest_is_refused_with_its_causes(manage: Callable[..., Managed]) -> None:
    api = manage()
    bad = level("bad", -1, {"queues": 4})
    said = api.refused("create -f", api.file(bad))
    assert "spec.limited.nominalConcurrencyShares" in said
    assert "handSize: 8 is more than the 4 queues" in said
    typo = level("typo", 1, lendablePercnt=5)
    assert "lendablePercent" in api.refused("apply -f", api.file(typo))
    assert "Warning: unknown field" in api.run("apply --validate=warn -f", api.file(typo)).stderr
    assert api.get(LEVEL, "typo")
    said = api.refused("patch flowschema catch-all -p", '{"spec":{"matchingPrecedence":9}}')
    assert "mandatory" in said


@pytest.mark.threaded
def test_a_write_is_in_force_on_every_thread_before_its_reply(
    manage: Callable[..., Managed],
) -> None:
    api = manage(level("team", 5, {}), "--threads", "3", protocol="inference")
    clients = [api.gateway.connect() for _ in range(3)]

    def classes() -> set[str | None]:
        started = [client.start("GET", "/v1/models", bearer("alice-key")) for client in clients]
        return {client.reply()["X-Fairgate-Flow-Schema"] for client in started}

    for _ in range(5):
        assert api.call("POST", SCHEMAS, schema("team", "team-a")).status == 201
        assert classes() == {"team"}
        assert api.call("DELETE", f"{SCHEMAS}/team").status == 200
        assert classes() == {"default"}


def test_kubectl_watches(manage: Callable[..., Managed]) -> None:
    api = manage()
    log = api.gateway.folder / "watch"
    command = api.command("get flowschemas -w --output-watch-events --no-headers")
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, env=api.environment) as watch,
    ):
        try:
            wait_for(lambda: "catch-all" in log.read_text(), "the list")
            api.call("POST", SCHEMAS, schema("team", "team-a"))
            api.call("POST", LEVELS, level("team", 5))
            api.call("DELETE", f"{SCHEMAS}/team")
            wait_for(lambda: "DELETED" in log.read_text(), "the events")
        finally:
            watch.terminate()
    events = [line.split() for line in log.read_text().splitlines() if "team" in line]
    assert [(each[0], each[6]) for each in events] == [
        ("ADDED", "True"),
        ("MODIFIED", "False"),
        ("DELETED", "False"),
    ]


def test_watches_are_bounded_and_end_on_time(manage: Callable[..., Managed]) -> None:
    api = manage()
    target = f"{SCHEMAS}?watch=1&fieldSelector=metadata.name=probes"
    assert json.loads(api.call("GET", f"{target}&timeoutSeconds=1").body)["type"] == "ADDED"
    with contextlib.ExitStack() as stack:
        for _ in range(32):
            client = stack.enter_context(contextlib.closing(api.start("GET", target)))
            assert client.read_head().status == 200
        assert api.call("GET", target).status == 429
    wait_for(lambda: api.call("GET", f"{target}&resourceVersion=1").status == 200, "room")


def test_a_refused_write_names_what_is_missing(manage: Callable[..., Managed]) -> None:
    said = manage().refused("delete flowschema probes", user="alice")
    assert said.endswith("writes need the credentials of a member of admin.groups\n")
    said = manage(replicas=2, stateDir=None).refused("delete flowschema probes")
    assert said.endswith(
        "writes need a single replica (replicas: 1), and a stateDir to be stored in\n"
    )


def test_nobody_is_impersonated(manage: Callable[..., Managed]) -> None:
    api = manage()
    assert api.run("delete flowschema probes --as=bob").returncode == 1
    assert api.get("flowschema", "probes")


def test_off_loopback_only_admins_read(serve: Serve, upstream: Upstream, keys: str) -> None:
    spec = settings(admin={"address": "0.0.0.0:0"}, authentication={"tokenFile": keys})
    gateway = serve(spec, backend(upstream.url))
    gateway.admin_url = gateway.admin_url.replace("0.0.0.0", "127.0.0.1")
    for key, status in [("wrong", 401), ("alice-key", 403), ("admin-key", 200)]:
        with contextlib.closing(Client(gateway.admin_url)) as client:
            assert client.start("GET", SCHEMAS, bearer(key)).reply().status == status


def test_a_files_object_is_listed_and_refuses_writes(manage: Callable[..., Managed]) -> None:
    given = schema("team", "team-a")
    given["metadata"]["labels"] = {"from": "git"}
    api = manage(given)
    path = api.gateway.folder / "fairgate.yaml"
    assert rows(api.kubectl("get flowschemas -l from=git"))["team"][-2:] == ["file", str(path)]
    for said in api.refused("delete flowschema team"), api.refused("apply -f", api.file(given)):
        assert f"owned by file {path}" in said
    dump = api.file(yaml.safe_load(api.kubectl(f"get flowschemas,{LEVEL}s -o yaml")))
    assert fairgate("check", "--protocol=kubernetes", "-f", dump).returncode == 0

    write_objects(path, [each for each in yaml.safe_load_all(path.read_text()) if each != given])
    wait_for(lambda: not api.get("flowschema", "team"), "the reload")
    api.kubectl("apply -f", api.file(given))


@pytest.mark.slow
@pytest.mark.xdist_group("apiserver")
def test_a_clusters_objects_are_listed_as_it_lists_them(
    serve: Serve, apiserver: Path, authority: Authority, keys: str, tmp_path: Path
) -> None:
    admin = {"address": ANY_PORT, "tls": authority.files()}
    spec = settings(
        admin=admin, authentication={"tokenFile": keys}, stateDir=str(tmp_path / "state")
    )
    kubeconfig = apiserver / "admin.kubeconfig"
    api = Managed(serve(spec, "--kubeconfig", kubeconfig), authority)
    try:
        for kind, columns in [("flowschemas", 3), (f"{LEVEL}s", 5)]:
            command = [parts.program("kubectl"), f"--kubeconfig={kubeconfig}", "get", kind]
            real = rows(subprocess.check_output(command, text=True, env=api.environment))
            ours = rows(api.kubectl(f"get {kind}"))
            assert [(k, v[:columns]) for k, v in ours.items()] == [
                (k, v[:columns]) for k, v in real.items()
            ]
        assert "owned by the cluster" in api.refused("delete flowschema probes")
    finally:
        api.gateway.process.terminate()
        api.gateway.process.wait(PATIENCE)


def test_maintenance(manage: Callable[..., Managed]) -> None:
    api = manage(interval="100ms")
    uid = api.get("flowschema", "probes")["metadata"]["uid"]
    patch = '{"spec":{"matchingPrecedence":7}}'
    api.kubectl(f"annotate --overwrite flowschema system-nodes {AUTO_UPDATE}=false")
    api.kubectl("patch flowschema system-nodes global-default -p", patch)
    api.kubectl("delete flowschema probes")
    stranger = schema("stranger", "team-a")
    stranger["metadata"]["annotations"] = {AUTO_UPDATE: "true"}
    api.kubectl("create -f", api.file(schema("team", "team-a"), stranger))

    wait_for(lambda: not api.get("flowschema", "stranger"), "maintenance")
    assert api.get("flowschema", "probes")["metadata"]["uid"] != uid
    assert api.get("flowschema", "global-default")["spec"]["matchingPrecedence"] == 9900
    assert api.get("flowschema", "system-nodes")["spec"]["matchingPrecedence"] == 7
    assert api.get("flowschema", "team")


def test_what_was_written_survives_kill_9(manage: Callable[..., Managed]) -> None:
    api = manage(protocol="inference")
    api.kubectl("apply -f", api.file(schema("team", "team-a"), level("team", 5), level("gone", 1)))
    api.kubectl(f"delete {LEVEL} gone")
    written = api.get("flowschema", "team")
    uid = api.get("flowschema", "default")["metadata"]["uid"]
    api.call("DELETE", f"{SCHEMAS}/default")
    api.kill()

    api = manage(protocol="inference")
    assert api.schema_for("alice") == "team"
    assert api.get("flowschema", "team") == written
    assert not api.get(LEVEL, "gone")
    assert api.get("flowschema", "default")["metadata"]["uid"] != uid


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        ("PRAGMA user_version = 2", "is in format 2"),
        ("UPDATE objects SET manifest = '{'", "damaged"),
    ],
)
def test_stored_objects_that_cannot_be_read_stop_the_start(
    manage: Callable[..., Managed], tmp_path: Path, damage: str, said: str
) -> None:
    api = manage()
    api.kill()
    with (
        contextlib.closing(sqlite3.connect(tmp_path / "state/objects.sqlite")) as database,
        database,
    ):
        database.execute(damage)
    result = fairgate("serve", f"--listen={ANY_PORT}", "-f", api.gateway.folder / "fairgate.yaml")
    assert result.returncode == 1
    assert "objects.sqlite" in result.stderr
    assert said in result.stderr


def test_a_watcher_that_does_not_read_is_cut_off_and_can_resume(
    manage: Callable[..., Managed],
) -> None:
    api = manage()
    assert api.call("POST", SCHEMAS, schema("big", "g" * 400_000)).status == 201
    target = f"{SCHEMAS}?watch=1&fieldSelector=metadata.name=big"
    with contextlib.closing(api.start("GET", target)) as watcher:
        head = watcher.read_head()
        for _ in range(20):  # each of these changes the schema's Dangling condition
            api.call("POST", LEVELS, level("big", 1))
            api.call("DELETE", f"{LEVELS}/big")
        got = [json.loads(line) for line in watcher.read_body(head).body.splitlines()]
    last = got[-1]["object"]["metadata"]["resourceVersion"]
    rest = api.call("GET", f"{target}&resourceVersion={last}&timeoutSeconds=1").body.splitlines()
    assert len(got) + len(rest) == 41
    assert rest
