"""What Helm makes of a team's values."""

import tomllib

import pytest
import yaml

from deploy.cluster import helm

pytestmark = pytest.mark.slow

VALUES = {"image": "flowseal:test", "policy": "version = 1\n"}


def rendered(folder, *options, **values):
    done = helm(folder, "template", *options, values=VALUES | values)
    assert done.returncode == 0, done.stderr
    return {thing["kind"]: thing for thing in yaml.safe_load_all(done.stdout) if thing}


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"image": ""}, "--set image="),
        ({"policy": ""}, "--set-file policy="),
        ({"policy": "policy.toml"}, "--set-file policy="),
        ({"replica": 3}, "'replica' not allowed"),
        ({"replicas": "two"}, "/replicas"),
        ({"database": {"url": "postgresql://app:hunter2@db/flowseal"}}, "'url' not allowed"),
        ({"database": {"secret": "postgresql://app:hunter2@db/flowseal"}}, "database.secret"),
        ({"drain": {"seconds": -1}}, "/drain/seconds"),
        ({"seccompProfile": {"type": "RuntimeDefault"}}, "'Localhost', 'Unconfined'"),
        ({"appArmorProfile": {"type": "Localhost"}}, "localhostProfile"),
        ({"people": [{"address": "../a@b", "secret": "a", "keys": ["k"]}]}, "/people/0/address"),
        ({"people": [{"address": "a@b.example", "secret": "a@b", "keys": ["k"]}]}, "0/secret"),
        ({"people": [{"address": "a@b.example", "secret": "a", "keys": []}]}, "/people/0/keys"),
        (
            {"people": [{"address": f"{a}@b.example", "secret": "a", "keys": ["k"]} for a in "aA"]},
            "a@b.example twice",
        ),
        (
            {
                "volumes": [{"name": "notes", "persistentVolumeClaim": {"claimName": "notes"}}],
                "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
            },
            "readOnly: true",
        ),
        ({"env": [{"name": "FLOWSEAL_LEASE_SECONDS", "value": 5}]}, "/env/0/value"),
        ({"networkPolicy": {"clients": [{"cidr": "192.0.2.0/24"}]}}, "'cidr' not allowed"),
    ],
)
def test_a_wrong_value_is_refused_by_name(tmp_path, values, said):
    done = helm(tmp_path, "template", values=VALUES | values)
    assert done.returncode and said in done.stderr, done.stderr
    assert "hunter2" not in done.stderr


def test_a_policy_arrives_as_it_was_saved(tmp_path):
    text = 'version = 1\r\nuser = ["zoë@example.org"]\r\n\t# {{ .Values }} <a> & 🙂\r\n---'
    (tmp_path / "policy.toml").write_bytes(text.encode("utf-8-sig"))
    things = rendered(tmp_path, "--set-file", f"policy={tmp_path}/policy.toml")
    assert (arrived := things["ConfigMap"]["data"]["policy.toml"]) == text
    assert tomllib.loads(arrived.removesuffix("---"))["user"] == ["zoë@example.org"]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_policy_that_would_arrive_changed_is_refused(tmp_path, encoding):
    (file := tmp_path / "policy.toml").write_text('untrusted = ["zoë@example.org"]', encoding)
    done = helm(tmp_path, "template", "--set-file", f"policy={file}", values=VALUES)
    assert done.returncode and "Save the file as UTF-8" in done.stderr


def test_an_empty_list_of_peers_allows_nothing(tmp_path):
    lists = ("clients", "monitors", "dns", "database", "publicPorts")
    spec = rendered(tmp_path, networkPolicy={name: [] for name in lists})["NetworkPolicy"]["spec"]
    assert spec["policyTypes"] == ["Ingress", "Egress"]
    assert not (spec["ingress"] or spec["egress"])


def test_clients_may_reach_the_services_ports_and_not_the_metrics(tmp_path):
    things = rendered(tmp_path, metrics={"podMonitor": True})
    [broker] = things["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in broker["ports"]}
    served = {ports[port["targetPort"]] for port in things["Service"]["spec"]["ports"]}
    [scraped] = things["PodMonitor"]["spec"]["podMetricsEndpoints"]
    rules = things["NetworkPolicy"]["spec"]["ingress"]
    clients, monitors = ({port["port"] for port in rule["ports"]} for rule in rules)
    assert (clients, monitors) == (served, {ports[scraped["port"]]})
    assert not clients & monitors


def test_a_pod_is_not_killed_before_its_calls_have_had_their_time(tmp_path):
    things = rendered(tmp_path, drain={"noticeSeconds": 20, "seconds": 600})
    spec = things["StatefulSet"]["spec"]["template"]["spec"]
    [broker] = spec["containers"]
    assert {"name": "FLOWSEAL_DRAIN_SECONDS", "value": "600"} in broker["env"]
    notice = broker["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert spec["terminationGracePeriodSeconds"] > notice + 600 == 620
