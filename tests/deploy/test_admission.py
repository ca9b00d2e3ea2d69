"""The chart, installed by Helm into a real kube-apiserver with Pod Security admission."""

import pytest

from deploy.cluster import control_plane
from support.rig import eventually

pytestmark = pytest.mark.slow

VALUES = {"image": "flowseal:test", "policy": "version = 1\n"}
EVERYTHING = VALUES | {
    "lock": "{}",
    "sharedSecret": "shared",
    "people": [
        {"address": "Ann+x@example.org", "secret": "ann", "keys": ["wiki", "mail"]},
        {"address": "bob@example.org", "secret": "bob", "keys": ["wiki"]},
    ],
    "env": [{"name": "FLOWSEAL_LEASE_SECONDS", "value": "5"}],
    "volumes": [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "own", "emptyDir": {}},
    ],
    "volumeMounts": [
        {"name": "data", "mountPath": "/data", "readOnly": True},
        {"name": "own", "mountPath": "/own"},
    ],
    "imagePullSecrets": [{"name": "login"}],
    "appArmorProfile": {"type": "Localhost", "localhostProfile": "flowseal"},
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "storage": {"className": "fast"},
    "podAnnotations": {"note": 'a: "b"\n'},
    "networkPolicy": {"egress": [{"ports": [{"port": 993}]}]},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as made:
        yield made


def pods(cluster, namespace):
    """Those that the StatefulSet's controller has made."""
    return eventually(lambda: len(found := cluster.get(namespace, "pods")) == 2 and found, 120)


def refusal(cluster, namespace):
    def told():
        events = cluster.get(namespace, "events")
        return [one["message"] for one in events if one["reason"] == "FailedCreate"]

    message = eventually(told, 120)[0]
    assert not cluster.get(namespace, "pods")
    return message


def test_the_pods_hold_no_privilege_and_every_part_is_accepted(cluster):
    cluster.install(namespace := cluster.namespace("open", "privileged"), EVERYTHING)
    for spec in (pod["spec"] for pod in pods(cluster, namespace)):
        assert spec["hostUsers"] is False
        assert spec["securityContext"]["runAsNonRoot"]
        assert "serviceAccountToken" not in str(spec["volumes"])
        assert "ann+x@example.org/wiki" in str(spec["volumes"])
        for container in spec["initContainers"] + spec["containers"]:
            assert container["securityContext"] == {
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "procMount": "Unmasked",
                "readOnlyRootFilesystem": True,
            }
    assert len(cluster.get(namespace, "persistentvolumeclaims")) == 2
    assert len(cluster.get(namespace, "services,networkpolicies,poddisruptionbudgets")) == 3


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_in_1_34_the_stricter_levels_object_to_the_unmasked_proc_alone(cluster, level):
    cluster.install(cluster.namespace(level, level), VALUES)
    assert refusal(cluster, level).endswith(
        f'violates PodSecurity "{level}:latest": procMount (containers "install", "broker" '
        'must not set securityContext.procMount to "Unmasked")'
    )


def test_baseline_admits_the_pods_once_it_allows_for_user_namespaces(tmp_path):
    """From 1.35 it does so with no gate."""
    with control_plane(tmp_path, "UserNamespacesPodSecurityStandards=true") as cluster:
        cluster.install(namespace := cluster.namespace("team", "baseline"), EVERYTHING)
        spec = pods(cluster, namespace)[0]["spec"]

        def create(name, **changes):
            thing = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
            return cluster.create(namespace, thing | {"spec": spec | changes})

        assert create("copy").returncode == 0
        privileged = [spec["containers"][0] | {"securityContext": {"privileged": True}}]
        refused = create("privileged", containers=privileged).stderr
        assert 'violates PodSecurity "baseline:latest": privileged' in refused
        refused = create("open", securityContext={"seccompProfile": {"type": "Unconfined"}}).stderr
        assert 'violates PodSecurity "baseline:latest": seccompProfile' in refused


def test_a_new_policy_reaches_the_old_pods_and_replaces_one_that_is_not_ready(cluster):
    cluster.install(namespace := cluster.namespace("edit", "privileged"), VALUES)
    first, last = pods(cluster, namespace)
    cluster.install(namespace, VALUES | {"policy": (edited := "version = 1\nuser = []\n")})

    [mounted] = (one["configMap"]["name"] for one in first["spec"]["volumes"] if "configMap" in one)
    maps = {one["metadata"]["name"]: one["data"] for one in cluster.get(namespace, "configmaps")}
    assert maps[mounted] == {"policy.toml": edited}
    assert "subPath" not in str(first["spec"])  # the kubelet never updates those
    eventually(
        lambda: pods(cluster, namespace)[1]["metadata"]["uid"] != last["metadata"]["uid"], 120
    )
