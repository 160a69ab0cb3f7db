"""The dashboard, the alerts and KEDA's query, put to a real Prometheus."""

import contextlib
import json
import re
import subprocess
import time
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from harness import parts
from harness.client import Client
from harness.gateway import ROOT, Gateway, serve_arguments
from harness.objects import bearer, make
from harness.waiting import wait_for

pytestmark = pytest.mark.slow

MONITORING = ROOT / "deploy/monitoring"
USUAL_QUERIES = [
    "sum by (flow_schema, priority_level, reason) "
    "(rate(apiserver_flowcontrol_rejected_requests_total[5m]))",
    "histogram_quantile(0.95, sum by (le, priority_level) "
    "(rate(apiserver_flowcontrol_request_wait_duration_seconds_bucket[5m])))",
]
CHAT = json.dumps(
    {"model": "demo", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
).encode()
METRIC = r"\b(?:apiserver_flowcontrol|fairgate)_\w+"


def dashboard_queries():
    """With the values that Grafana puts in for every backend."""
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    (backend,) = (each for each in dashboard["templating"]["list"] if each["name"] == "backend")
    return [
        target["expr"].replace("$backend", backend["allValue"]).replace("$__rate_interval", "5m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    ]


def keda_query(backend):
    (trigger,) = yaml.safe_load((ROOT / "deploy/keda.yaml").read_text())["spec"]["triggers"]
    return trigger["metadata"]["query"].replace("llama", backend)


def only_from_gateway(query):
    return re.sub(rf"({METRIC}){{", r'\1{job="fairgate", ', query)


@contextlib.contextmanager
def prometheus(folder, jobs):
    """Yields a function that returns a query's values by their labels."""
    address, log = f"127.0.0.1:{parts.free_ports()}", folder / "prometheus.log"
    settings = folder / "prometheus.yaml"
    settings.write_text(
        yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
    )

    def ask(query, at=""):
        with contextlib.closing(Client(f"http://{address}")) as client:
            target = "/api/v1/query?" + urlencode({"query": query, "time": at})
            reply = client.start("GET", target).reply()
        assert reply.status == 200, reply.body
        found = json.loads(reply.body)["data"]["result"]
        values = {str(each["metric"]): float(each["value"][1]) for each in found}
        return {labels: value for labels, value in values.items() if value == value}

    command = [parts.program("prometheus"), f"--config.file={settings}"]
    command += [f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]
    with parts.running(command, log, lambda: "ready to receive" in log.read_text()):
        yield ask


@pytest.fixture
def demo(tmp_path, dead_url):
    """The demo with a limit and a store, so that their series exist too."""
    examples = ROOT / "deploy/examples"
    first, *others = yaml.safe_load_all((examples / "demo.yaml").read_text())
    first["spec"]["authentication"]["tokenFile"] = str(examples / "demo-keys.csv")
    first["spec"]["store"] = {"url": dead_url.replace("http", "redis")}
    limit = make("RateLimit", "open", {"concurrency": 100})
    _, *flags = serve_arguments(tmp_path, [first, *others, limit])
    gateway = Gateway(tmp_path, ["demo", *flags])
    yield gateway
    gateway.stop()


def job(name, url, **more):
    return {"job_name": name, "static_configs": [{"targets": [urlsplit(url).netloc]}], **more}


def test_the_manual_names_every_metric_and_every_key_of_the_access_log(demo):
    demo.start("POST", "/v1/chat/completions", bearer("bob-key"), CHAT).reply()
    demo.get("/api/v1/pods/web", bearer("bob-key"))
    demo.get("/v1/models")
    names = set(re.findall(r"TYPE (fairgate_\w+)", demo.admin("/metrics").body.decode()))
    names.update(*demo.access_log(3))
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/metrics.md").read_text()))
    assert {"fairgate_connections", "waitMs"} <= names
    assert names - documented == set()


def test_promtool_accepts_the_alerts_and_each_fires_when_it_should():
    for arguments in [
        ["check", "rules", MONITORING / "alerts.yaml"],
        ["test", "rules", ROOT / "test/data/alerts_test.yaml"],
    ]:
        subprocess.run([parts.program("promtool"), *arguments], check=True)


@pytest.mark.xdist_group("apiserver")
def test_every_query_returns_the_gateway_s_data_and_none_of_an_apiserver_s(
    demo, apiserver, tmp_path
):
    url = yaml.safe_load((apiserver / "admin.kubeconfig").read_text())["clusters"][0]["cluster"]
    credentials = {
        "scheme": "https",
        "tls_config": {"ca_file": str(apiserver / "ca.crt")},
        "authorization": {"credentials": "admin-token"},
    }
    jobs = [job("fairgate", demo.admin_url), job("apiserver", url["server"], **credentials)]
    queries = [*dashboard_queries(), keda_query("model")]

    with prometheus(tmp_path, jobs) as ask:

        def scraped_thrice_with_traffic():
            clients = [demo.start("GET", "/api/v1/pods", bearer("bot-key")) for _ in range(3)]
            clients.append(demo.start("POST", "/v1/chat/completions", bearer("bob-key"), CHAT))
            for client in clients:
                client.reply()
            return len(ask("sum_over_time(up[5m]) >= 3")) == 2

        wait_for(scraped_thrice_with_traffic, "three scrapes of each", parts.START_PATIENCE)
        assert ask('apiserver_flowcontrol_nominal_limit_seats{job="apiserver"}')
        for query in [*USUAL_QUERIES, *queries]:
            wait_for(lambda query=query: ask(query), query)

        moment = time.time()
        time.sleep(1.1)  # A scrape that began before that moment has ended or timed out.
        for query in queries:
            assert ask(query, moment) == pytest.approx(ask(only_from_gateway(query), moment)), query
        for name in re.findall(METRIC, (MONITORING / "alerts.yaml").read_text()):
            assert ask(name + '{job="fairgate"}'), name
