"""Configuration objects, with keyword arguments spelt as the fields of their spec."""

from typing import Any

Object = dict[str, Any]

FLOWCONTROL = "flowcontrol.apiserver.k8s.io/v1"
TRUST_LOOPBACK = {"requestHeader": {"trustedCIDRs": ["127.0.0.1/32"]}}


def caller(user: str, *groups: str) -> list[tuple[str, str]]:
    """Request fields that name a caller, for a gateway with authentication=TRUST_LOOPBACK."""
    return [("X-Remote-User", user), *(("X-Remote-Group", group) for group in groups)]


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def make(kind: str, name: str, spec: Object, version: str = "fairgate/v1") -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def settings(**spec: Any) -> Object:
    return make("Gateway", "main", spec)


def backend(*servers: str, name: str = "main", protocol: str = "inference", **spec: Any) -> Object:
    return make("Backend", name, {"protocol": protocol, "servers": list(servers), **spec})


def level(name: str, shares: int, queuing: Object | None = None, **limited: Any) -> Object:
    """A level that queues, or without `queuing` one that rejects."""
    response = {"type": "Reject"} if queuing is None else {"type": "Queue", "queuing": queuing}
    limited = {"nominalConcurrencyShares": shares, "limitResponse": response, **limited}
    spec = {"type": "Limited", "limited": limited}
    return make("PriorityLevelConfiguration", name, spec, FLOWCONTROL)


def schema(name: str, group: str, distinguisher: str = "ByUser") -> Object:
    """Sends all that a group asks for to the level that has the schema's name."""
    every = ["*"]
    resources = {"verbs": every, "apiGroups": every, "resources": every, "namespaces": every}
    rule = {
        "subjects": [{"kind": "Group", "group": {"name": group}}],
        "resourceRules": [{**resources, "clusterScope": True}],
        "nonResourceRules": [{"verbs": every, "nonResourceURLs": every}],
    }
    spec = {
        "matchingPrecedence": 500,
        "priorityLevelConfiguration": {"name": name},
        "distinguisherMethod": {"type": distinguisher},
        "rules": [rule],
    }
    return make("FlowSchema", name, spec, FLOWCONTROL)
