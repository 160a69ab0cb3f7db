"""Each file in deploy/examples loads, and does what its first comment says."""

import re
import shlex

import pytest

from harness.gateway import ROOT, fairgate
from harness.simulation import callers, reasons, simulate

EXAMPLES = ROOT / "deploy/examples"
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.yaml") if path.stem != "demo")
ACCOUNT = "system:serviceaccount:"


@pytest.fixture(autouse=True)
def in_examples(monkeypatch):
    monkeypatch.chdir(EXAMPLES)


def suggested(name):
    """The arguments of the command in the example's comment."""
    text = (EXAMPLES / f"{name}.yaml").read_text().replace("\\\n#", "")
    return shlex.split(re.search(r"^#   fairgate (.*)", text, re.MULTILINE)[1])


def simulated(name):
    return simulate(*suggested(name)[1:])


def accounts_level(name, account, request):
    method, target = request.split()
    result = fairgate("explain", "-f", f"{name}.yaml", "--user", ACCOUNT + account, method, target)
    return re.search(r"^Priority level +(\S+)", result.stdout, re.MULTILINE)[1]


@pytest.mark.parametrize("name", NAMES)
def test_it_loads_without_a_warning_and_its_command_runs(name):
    for arguments in ["check", "-f", f"{name}.yaml"], suggested(name):
        result = fairgate(*arguments)
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr
    assert f"{name}.yaml" in (ROOT / "docs/simulate.md").read_text()


def test_a_batch_readers_pod_lists_are_confined():
    report = simulated("batch-pod-lists")
    changes = {row["caller"].removeprefix(ACCOUNT): row for row in report["changes"]}
    controller, reader = changes["web:controller"], changes["reports:batch-reader"]
    assert (controller["verdict"], reader["verdict"]) == ("gains", "loses")
    assert controller["before"]["waitP99Ms"] > 100
    assert controller["after"]["waitP99Ms"] == 0
    assert reader["before"]["peakSeats"] > 30
    assert reader["after"]["peakSeats"] == 3

    for request in "GET /api/v1/namespaces/a/pods/b", "GET /api/v1/nodes":
        assert accounts_level("batch-pod-lists", "reports:batch-reader", request) == "workload-low"


def test_only_a_strangers_health_checks_become_exempt():
    report = simulated("health-checks")
    before, after = (callers(report, run)["system:anonymous@192.0.2.1"] for run in (0, 1))
    assert before["waitP99Ms"] > 5000
    assert (after["served"], after["waitP99Ms"]) == (60, 0)
    assert callers(report, 1)["system:anonymous@198.51.100.7"]["peakSeats"] == 4


def test_event_lists_are_confined_and_other_uses_of_events_are_not():
    for request, level in {
        "GET /api/v1/events": "event-lists",
        "GET /apis/events.k8s.io/v1/namespaces/a/events": "event-lists",
        "GET /api/v1/events?watch=1": "workload-low",
        "POST /api/v1/namespaces/a/events": "workload-low",
    }.items():
        assert accounts_level("event-lists", "ops:dashboard", request) == level
    assert accounts_level("event-lists", "kube-system:a", "GET /api/v1/events") == "workload-high"


def test_a_runaway_client_is_blocked_and_its_neighbour_is_not():
    rows = callers(simulated("runaway-client"))
    runaway, neighbour = rows[ACCOUNT + "shop:sync-operator"], rows[ACCOUNT + "shop:frontend"]
    assert (runaway["served"], reasons(runaway)) == (0, {"concurrency-limit": 5000})
    assert (neighbour["served"], neighbour["refused"]) == (100, 0)


def test_people_go_before_batch_which_has_every_idle_seat():
    report = simulated("interactive-before-batch")
    before, after = callers(report, 0), callers(report, 1)
    for person in "person-1", "person-2", "person-3":
        assert before[person]["waitP99Ms"] > 1000
        assert (after[person]["waitP99Ms"], after[person]["refused"]) == (0, 0)
    assert (after["nightly"]["peakSeats"], after["nightly"]["refused"]) == (16, 0)
    assert after["nightly"]["preempted"] > 0


def test_a_team_shares_one_budget_and_leaves_other_teams_theirs():
    rows = callers(simulated("team-budgets"))
    assert 4_990_000 < rows["ann"]["tokens"] + rows["sam"]["tokens"] <= 5_000_000
    assert set(reasons(rows["ann"])) == set(reasons(rows["sam"])) == {"token-budget", "quota"}
    assert rows["raj"]["served"] > 600
    assert rows["raj"]["refused"] == 0


def test_a_model_is_kept_to_its_team():
    rows = callers(simulated("model-for-one-team"))
    assert (rows["raj"]["served"], reasons(rows["raj"])) == (3, {})
    assert (rows["ann"]["served"], reasons(rows["ann"])) == (5, {"denied": 3})


def test_replicas_allow_one_limit_between_them():
    rows = callers(simulated("limit-across-replicas"))
    assert rows["ann"]["served"] == pytest.approx(600 + 30, abs=1)
    assert set(reasons(rows["ann"])) == {"rate-limit"}
    assert (rows["sam"]["served"], rows["sam"]["refused"]) == (300, 0)
