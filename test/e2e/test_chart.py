"""The Helm chart, judged by helm, a real apiserver, Valkey and the gateway. No pod runs."""

import json
import re
import subprocess

import pytest
import yaml

from harness import parts
from harness.gateway import ANY_PORT, ROOT, Gateway, fairgate
from harness.objects import FLOWCONTROL, backend, level, make
from harness.waiting import wait_for

pytestmark = pytest.mark.slow

CHART = ROOT / "deploy/helm/fairgate"
IMAGE = {"image": "registry.example/fairgate:0.1.0"}
VALKEY = {"valkey": {"enabled": True, "passwordSecret": "store"}}
OWN_CLUSTER = make("Backend", "own", {"credentials": {"inCluster": True}})


def run(name, *arguments, stdin=""):
    command = [parts.program(name), *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


def helm_template(values):
    arguments = ["edge", CHART, "--namespace=gate", "--kube-version=1.34.0", "--values=-"]
    return run("helm", "template", *arguments, stdin=json.dumps(values))


def render(values):
    result = helm_template(values)
    assert result.returncode == 0, result.stderr
    return [each for each in yaml.safe_load_all(result.stdout) if each]


def only(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def documented_values():
    return yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", read("docs/deploying.md"))[1])


def read(path):
    return (ROOT / path).read_text()


@pytest.mark.parametrize(
    ("values", "missing"),
    [
        ({"objects": [OWN_CLUSTER]}, "`image`"),
        (IMAGE, "`objects`"),
        ({**IMAGE, "objects": [OWN_CLUSTER], "valkey": {"enabled": True}}, "passwordSecret"),
    ],
)
def test_a_missing_value_is_named(values, missing):
    assert missing in helm_template(values).stderr


def test_a_gateway_for_inference_gets_no_rights_in_the_cluster():
    objects = render(documented_values())
    assert not [each for each in objects if "Role" in each["kind"]]
    pod = only(objects, "Deployment")["spec"]["template"]["spec"]
    assert pod["automountServiceAccountToken"] is False


def test_the_service_monitor_finds_the_admin_port():
    objects = render({**documented_values(), "serviceMonitor": {"enabled": True}})
    monitor = only(objects, "ServiceMonitor")["spec"]
    ports = [
        port["port"]
        for each in objects
        if each["kind"] == "Service"
        and monitor["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
        for port in each["spec"]["ports"]
        if port["name"] == monitor["endpoints"][0]["port"]
    ]
    assert ports == [9180]


def test_the_pod_s_files_and_arguments_start_a_gateway_that_passes_its_probes(
    tmp_path, upstream, authority
):
    large_budget = make("RateLimit", "budget", {"tokens": {"limit": 5_000_000, "period": "1h"}})
    values = {**documented_values(), "replicas": 3, "tlsSecret": "tls"}
    objects = render({**values, "objects": [backend(upstream.url, seats=30), large_budget]})
    deployment = only(objects, "Deployment")
    container = container_of(deployment)

    def moved(text):
        return text.replace("/etc/fairgate", str(tmp_path))

    for mount in container["volumeMounts"]:
        (tmp_path / moved(mount["mountPath"])).mkdir(parents=True)
    configuration = moved(only(objects, "ConfigMap")["data"]["fairgate.yaml"])
    # The store's name exists only in a cluster.
    configuration = configuration.replace("edge-fairgate-valkey:6379", "127.0.0.1:1")
    (tmp_path / "config/fairgate.yaml").write_text(configuration)
    (tmp_path / "secrets/fairgate-keys/keys.csv").write_text("alice-key,alice,1\n")
    (tmp_path / "secrets/fairgate-store/password").write_text("s3cret")
    pair = authority.files()
    for name, source in [("tls.crt", pair["certFile"]), ("tls.key", pair["keyFile"])]:
        (tmp_path / "secrets/tls" / name).symlink_to(source)

    assert fairgate("check", "-f", tmp_path / "config").returncode == 0
    ports = [f"--listen={ANY_PORT}", f"--admin={ANY_PORT}"]
    gateway = Gateway(tmp_path, [*map(moved, container["args"]), *ports])
    try:
        assert gateway.url.startswith("https://")
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert gateway.admin(container[probe]["httpGet"]["path"]).status == 200
        assert deployment["spec"]["replicas"] == 3
        assert gateway.metrics().apf("nominal_limit_seats") == 10
    finally:
        gateway.stop()


def test_valkey_starts_with_a_password_persists_and_evicts_nothing(tmp_path):
    valkey = container_of(only(render(documented_values()), "StatefulSet"))
    given = {"/data": str(tmp_path), "$(PASSWORD)": "s3cret"}
    port, log = str(parts.free_ports()), tmp_path / "valkey.log"
    command = [parts.program(*valkey["command"]), *(given.get(a, a) for a in valkey["args"])]
    command += ["--bind", "127.0.0.1", "--port", port]
    with parts.running(command, log, lambda: "Ready to accept" in log.read_text()):
        assert "NOAUTH" in run("valkey-cli", "-p", port, "ping").stdout
        info = run("valkey-cli", "-p", port, "-a", "s3cret", "info").stdout.split()
    assert {"aof_enabled:1", "maxmemory_policy:noeviction"} <= set(info)


@pytest.mark.xdist_group("apiserver")
def test_an_apiserver_accepts_the_chart_and_its_rights_suffice(apiserver, tmp_path, serve):
    def kubectl(arguments, stdin=""):
        flags = [f"--kubeconfig={apiserver}/admin.kubeconfig", f"--cache-dir={tmp_path}", "-ngate"]
        result = run("kubectl", *flags, *arguments.split(), stdin=stdin)
        assert (result.returncode, result.stderr) == (0, "")  # Pod Security warns on stderr.
        return result.stdout

    kubectl("create namespace gate")
    kubectl("label namespace gate pod-security.kubernetes.io/warn=restricted")
    objects = render({**IMAGE, **VALKEY, "objects": [OWN_CLUSTER]})
    kubectl("apply --validate=strict -f -", stdin=yaml.safe_dump_all(objects))

    kubeconfig = yaml.safe_load((apiserver / "admin.kubeconfig").read_text())
    kubeconfig["clusters"][0]["cluster"]["certificate-authority"] = str(apiserver / "ca.crt")
    kubeconfig["users"][0]["user"] = {"token": kubectl("create token edge-fairgate").strip()}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    kubectl("create -f -", stdin=json.dumps(level("from-the-chart", 1)))
    try:
        gateway = serve("--kubeconfig", tmp_path / "kubeconfig")

        def seats():
            return gateway.metrics().apf("nominal_limit_seats", priority_level="from-the-chart")

        wait_for(seats, "the level to be listed")
    finally:
        kubectl(f"delete --raw /apis/{FLOWCONTROL}/prioritylevelconfigurations/from-the-chart")
    wait_for(lambda: not seats(), "the deletion to be watched")
