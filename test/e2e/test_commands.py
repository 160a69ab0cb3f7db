"""check and explain against what a real apiserver recorded, and how commands fail."""

import json
import re
import socket

import pytest
import yaml

from harness.gateway import ANY_PORT, ROOT, fairgate, write_objects
from harness.objects import backend, level, schema, settings

DATA = ROOT / "test/data/apf"
RECORDED_FILES = ["-f", DATA / "defaults.yaml", "-f", DATA / "custom.yaml"]
KUBERNETES = ["--protocol", "kubernetes"]
FREE_PORTS = ["--listen", ANY_PORT, "--admin", ANY_PORT]
COMMANDS = ["serve", "check", "explain", "demo"]
TWO_FAULTS = """\
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: batch}
spec:
  type: Limited
  limited:
    lendablePercent: 101
    limitResponse: {type: Reject}
---
apiVersion: fairgate/v1
kind: Backend
metadata: {name: llama}
spec:
  servers: ["URL"]
  seets: 4
"""


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("row", json_lines((DATA / "validation.jsonl").read_text()))
def test_check_judges_an_object_as_the_apiserver_did(row, tmp_path):
    path = tmp_path / "object.json"
    path.write_text(json.dumps(row["object"], indent=2))
    result = fairgate("check", *KUBERNETES, "-f", path, "-o", "json")

    if "unknownField" in row["object"].get("spec", {}):  # dropped there, but refused by kubectl
        row = {"accepted": False, "fields": ["spec.unknownField"]}
    assert result.returncode == (0 if row["accepted"] else 1), result.stderr
    if row["accepted"]:
        (item,) = json.loads(result.stdout)["items"]
        assert item["spec"] == row["defaulted"]["spec"]
    for field in row.get("fields", []):
        assert re.search(rf"object\.json:\d+: error: {re.escape(field)}: ", result.stderr)


@pytest.mark.parametrize("case", json.loads((DATA / "seats.json").read_text()))
def test_levels_have_the_seats_that_the_apiserver_gave_them(case, serve, upstream):
    flags = [*KUBERNETES, "--seats", str(case["total"])]
    for name in case["config"]:
        flags += ["-f", DATA / name]
    report = fairgate("check", *flags).stdout
    metrics = serve("--upstream", upstream.url, *flags).metrics()
    for name, seats in case["levels"].items():
        assert re.search(rf"(?m)^ *{name} .*\b{' +'.join(map(str, seats.values()))}\b", report), (
            name
        )
        assert {k: metrics.apf(f"{k}_limit_seats", priority_level=name) for k in seats} == seats


def test_explain_classifies_as_the_apiserver_did():
    recorded = json_lines((DATA / "classification.jsonl").read_text())
    asked = [{key: row[key] for key in ("method", "target", "user", "groups")} for row in recorded]
    stdin = "".join(json.dumps(request) + "\n" for request in asked)
    result = fairgate("explain", *KUBERNETES, *RECORDED_FILES, "--batch", stdin=stdin)
    assert (result.returncode, len(recorded)) == (0, 1500), result.stderr
    for row, answer in zip(recorded, json_lines(result.stdout), strict=True):
        for key in "flowSchema", "priorityLevel":
            assert answer[key] == row[key], row


def test_explain_adds_the_groups_that_the_apiserver_would_and_says_what_missed():
    who = ["--user", "system:serviceaccount:apps:web"]
    files = ["-f", DATA / "defaults.yaml"]
    result = fairgate("explain", *KUBERNETES, *files, *who, "GET", "/api/v1/namespaces/apps/pods")
    assert result.returncode == 0
    for expected in "system:serviceaccounts", "service-accounts", "workload-low", "system-nodes":
        assert expected in result.stdout


def test_explain_names_the_line_of_a_batch_that_it_cannot_read():
    stdin = '{"method": "GET", "target": "/", "user": "a", "groups": []}\n{"method":\n'
    result = fairgate("explain", *KUBERNETES, *RECORDED_FILES, "--batch", stdin=stdin)
    assert result.returncode == 1
    assert re.search(r"(line |:)2\b", result.stderr)


def test_what_check_prints_loads_again_to_the_same_objects(tmp_path):
    printed = fairgate("check", *KUBERNETES, *RECORDED_FILES, "-o", "yaml").stdout
    (tmp_path / "all.yaml").write_text(printed)
    again = fairgate("check", *KUBERNETES, "-f", tmp_path, "-o", "json").stdout
    assert json.loads(again) == yaml.safe_load(printed)
    assert json.loads(again)["kind"] == "List"


def test_check_shows_the_uids_that_replies_carry(serve, upstream, tmp_path):
    upstream.answer_all()
    objects = [backend(upstream.url), level("mine", 10), schema("mine", "system:unauthenticated")]
    uid = serve(*objects).get()["X-Kubernetes-PF-PriorityLevel-UID"]
    assert uid in fairgate("check", "-f", write_objects(tmp_path / "a.yaml", objects)).stdout


def test_check_warns_of_a_schema_without_a_level(tmp_path):
    path = write_objects(tmp_path / "a.yaml", [schema("orphan", "team")])
    result = fairgate("check", *KUBERNETES, "-f", path)
    assert result.returncode == 0
    assert re.search("warning.*orphan", result.stderr)


@pytest.mark.parametrize("command", [["check"], ["explain", "GET", "/"], ["serve", *FREE_PORTS]])
def test_a_bad_file_gives_every_error_with_its_place_and_fix(command, tmp_path, dead_url):
    (tmp_path / "bad.yaml").write_text(TWO_FAULTS.replace("URL", dead_url))
    result = fairgate(*command, "-f", tmp_path / "bad.yaml")
    assert result.returncode == 1
    assert "bad.yaml:7: error: spec.limited.lendablePercent" in result.stderr
    assert re.search(r"bad.yaml:15: error: spec.seets.*\n *fix: .*seats", result.stderr)


def test_a_missing_file_is_named(tmp_path):
    result = fairgate("check", "-f", tmp_path / "absent.yaml")
    assert result.returncode == 1
    assert re.search("absent.yaml.*No such file", result.stderr)


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["frobnicate"],
        ["check", "--frobnicate"],
        ["check", *RECORDED_FILES, "-o", "xml"],
        ["check", *RECORDED_FILES, "--protocol", "gopher"],
        ["check", *RECORDED_FILES, "--seats", "many"],
        ["explain", *RECORDED_FILES],
        ["explain", *RECORDED_FILES, "GET", "https://cluster.test/api/v1/pods"],
    ],
)
def test_bad_usage_exits_with_2(arguments):
    result = fairgate(*arguments)
    assert result.returncode == 2
    assert "help" in result.stderr + result.stdout


@pytest.mark.parametrize("arguments", [[], ["sevre"]])
def test_without_a_known_command_the_commands_are_listed(arguments):
    assert fairgate(*arguments).stderr == fairgate("--help").stdout


def test_explain_reads_a_method_in_any_case():
    assert " list pods" in fairgate("explain", *KUBERNETES, "get", "/api/v1/pods").stdout


def test_a_level_is_not_said_to_borrow_more_seats_than_an_inference_backend_has():
    assert "up to 8 by borrowing" in fairgate("explain", "--seats", "8", "GET", "/").stdout


def test_serve_does_not_write_a_kubeconfig_over_the_one_that_it_reads(tmp_path, dead_url):
    config = {
        "clusters": [{"name": "a", "cluster": {"server": dead_url}}],
        "users": [{"name": "a", "user": {"token": "the-only-copy"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    path = write_objects(tmp_path / "config", [config])
    (tmp_path / "link").symlink_to(path)
    flags = ["--kubeconfig", path, "--write-kubeconfig", tmp_path / "link"]
    result = fairgate("serve", *FREE_PORTS, *flags)
    assert result.returncode == 1
    assert "would overwrite" in result.stderr
    assert yaml.safe_load(path.read_text()) == config


def test_no_output_is_written_to_an_input(tmp_path):
    config = write_objects(tmp_path / "config.yaml", [backend("http://127.0.0.1:1")])
    workload = tmp_path / "workload.yaml"
    workload.write_text((ROOT / "deploy/examples/workloads/team-budgets.yaml").read_text())
    log = tmp_path / "access.log"
    log.write_text('{"time":"2024-01-01T00:00:00Z","method":"GET","target":"/","durationMs":1}\n')
    for *command, path in (
        ["serve", *FREE_PORTS, "--access-log", config],
        ["simulate", "--audit-log", log, "--html", config],
        ["simulate", "--audit-log", log, "--html", log],
        ["simulate", "--workload", workload, "--html", workload],
    ):
        before = path.read_text()
        result = fairgate(*command, path, "-f", config)
        assert result.returncode == 1
        assert "would overwrite" in result.stderr
        assert path.read_text() == before


def test_serve_says_that_it_needs_an_upstream():
    result = fairgate("serve", *FREE_PORTS)
    assert result.returncode in (1, 2)
    assert "--upstream" in result.stderr


def test_help_lists_the_commands_and_each_has_its_own():
    overview = fairgate("--help")
    assert overview.returncode == 0
    for command in COMMANDS:
        assert command in overview.stdout
        result = fairgate(command, "--help")
        assert result.returncode == 0
        assert "-f" in result.stdout


def test_the_version_is_the_projects():
    version = re.search(r"project\(fairgate VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    result = fairgate("--version")
    assert (result.returncode, result.stdout) == (0, f"fairgate {version[1]}\n")


@pytest.mark.parametrize(("taken", "free"), [("--listen", "--admin"), ("--admin", "--listen")])
def test_a_port_in_use_is_named(taken, free, dead_url):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as occupant:
        address = f"127.0.0.1:{occupant.getsockname()[1]}"
        result = fairgate("serve", "--upstream", dead_url, taken, address, free, ANY_PORT)
    assert result.returncode == 1
    assert re.search(f"{address}.*in use", result.stderr)


@pytest.mark.parametrize("command", ["serve", "check"])
@pytest.mark.parametrize("fault", ["missing", "not a key", "another certificate's"])
def test_an_unusable_key_is_named_and_not_shown(command, fault, authority, tmp_path, dead_url):
    key = tmp_path / "unusable.key"
    if fault == "not a key":
        key.write_text("hunter2\n")
    elif fault != "missing":
        key.symlink_to(authority.files("other.test")["keyFile"])
    listener = {"address": ANY_PORT, "tls": authority.files() | {"keyFile": str(key)}}
    objects = [backend(dead_url), settings(listeners=[listener], admin={"address": ANY_PORT})]
    result = fairgate(command, "-f", write_objects(tmp_path / "a.yaml", objects))
    assert result.returncode == 1
    assert re.search("unusable.key|keyFile", result.stderr)
    assert not re.search("hunter2|PRIVATE KEY-", result.stderr)


def test_an_access_log_that_cannot_be_written_is_named(tmp_path, dead_url):
    (tmp_path / "file").touch()
    path = tmp_path / "file/access.log"
    result = fairgate("serve", "--upstream", dead_url, *FREE_PORTS, "--access-log", path)
    assert result.returncode == 1
    assert str(path) in result.stderr
