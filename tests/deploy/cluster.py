"""A real Kubernetes control plane on loopback. It has no node, so its pods are never run."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import real_servers
from support.certificates import Authority
from support.rig import eventually

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"


def program(name):
    return real_servers.program(name, need="kubernetes")


def helm(folder, verb, *options, values):
    """Runs `helm VERB flowseal CHART`, on the cluster in this folder if there is one."""
    (file := folder / "values.json").write_text(json.dumps(values))
    command = [program("helm"), verb, "flowseal", DEPLOY / "chart", "--values", file, *options]
    return subprocess.run(command, env=_env(folder), capture_output=True, text=True)


def _env(folder):
    return {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig"), "PATH": os.defpath}


class Cluster:
    def __init__(self, folder):
        self.folder = folder

    def kubectl(self, *words, given=None):
        return subprocess.run(
            [program("kubectl"), *words],
            env=_env(self.folder),
            input=json.dumps(given),
            capture_output=True,
            text=True,
        )

    def get(self, namespace, kind):
        done = self.kubectl("get", kind, "--namespace", namespace, "--output", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["items"]

    def create(self, namespace, thing):
        return self.kubectl("create", "--namespace", namespace, "--filename", "-", given=thing)

    def namespace(self, name, level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        metadata = {"name": name, "labels": labels}
        done = self.create(name, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        assert done.returncode == 0, done.stderr
        eventually(lambda: self.get(name, "serviceaccounts"), 120)
        return name

    def install(self, namespace, values):
        done = helm(self.folder, "upgrade", "--install", "--namespace", namespace, values=values)
        assert done.returncode == 0, done.stderr


@contextmanager
def control_plane(folder, gates=""):
    authority = Authority(folder)
    pem = authority.issue("127.0.0.1")
    with ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        port, *others = (listener.getsockname()[1] for listener in listeners)
    store, peers = (f"http://127.0.0.1:{other}" for other in others)
    token = os.urandom(16).hex()
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority.ca_file}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    cluster = Cluster(folder)
    with ExitStack() as running:

        def start(name, *options):
            with (folder / f"{name}.log").open("w") as log:
                process = subprocess.Popen(
                    [program(name), *options], cwd=folder, env={}, stdout=log, stderr=log
                )
            running.callback(process.wait)
            running.callback(process.kill)
            return process

        start(
            *("etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peers}", "--unsafe-no-fsync"),
        )
        api = start(
            *("kube-apiserver", f"--etcd-servers={store}", f"--feature-gates={gates}"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}", "--token-auth-file=tokens"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={pem}", f"--tls-private-key-file={pem}"),
            *(f"--service-account-key-file={pem}", f"--service-account-signing-key-file={pem}"),
            *("--service-account-issuer=test", "--authorization-mode=RBAC"),
            # So that only Pod Security stands in a privileged pod's way.
            "--allow-privileged",
        )

        def is_ready():
            assert api.poll() is None, (folder / "kube-apiserver.log").read_text()
            return cluster.kubectl("get", "--raw", "/readyz").returncode == 0

        eventually(is_ready, 240)
        start(
            *("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false"),
            *("--secure-port=0", "--controllers=statefulset,serviceaccount"),
        )
        yield cluster
