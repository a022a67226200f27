"""The recipes are well formed, keep authentication on, and open no port."""

import json
import os
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml

from tests.support import ROOT

MANIFESTS = {"rayclusters": "raycluster.yaml", "rayjobs": "rayjob.yaml"}


def read(path):
    return yaml.safe_load((ROOT / path).read_text())


def cluster_spec(name):
    spec = read(f"deploy/kuberay/{name}")["spec"]
    return spec.get("rayClusterSpec", spec)


@pytest.mark.parametrize("name", ["own-machines.yaml", "aws.yaml"])
def test_launcher_files(name):
    config = read(f"cluster/{name}")
    schema = json.loads(
        Path(ray.__file__).with_name("autoscaler").joinpath("ray-schema.json").read_text()
    )
    jsonschema.validate(config, schema)
    for command in (config["head_start_ray_commands"][-1], *config["worker_start_ray_commands"]):
        assert "RAY_AUTH_MODE=token" in command
        assert "0.0.0.0" not in command


def test_aws_shares_what_ray_up_tests_on_own_machines():
    aws, own = read("cluster/aws.yaml"), read("cluster/own-machines.yaml")
    for key in ("file_mounts", "rsync_exclude", "worker_start_ray_commands"):
        assert aws[key] == own[key]
    for key in ("setup_commands", "head_start_ray_commands"):
        assert aws[key][-1] == own[key][-1]


def test_compose():
    services = read("deploy/compose.yaml")["services"]
    for service in services.values():
        assert service["environment"]["RAY_AUTH_MODE"] == "token"
        assert service["environment"]["RAY_AUTH_TOKEN"].startswith("${RAY_AUTH_TOKEN:?")
        assert not service.keys() & {"ports", "network_mode"}
    assert read("deploy/compose.cuda.yaml")["services"].keys() == services.keys()


def test_pods_fit_the_kubernetes_schema():
    spec = cluster_spec("raycluster.yaml")
    assert spec == cluster_spec("rayjob.yaml")
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert spec["rayVersion"] == ray.__version__
    kubernetes_validate.validate(read("deploy/kuberay/runs-volume.yaml"), "1.33", strict=True)
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod"} | group["template"]
        kubernetes_validate.validate(pod, "1.33", strict=True)
        assert {"name": "shm", "mountPath": "/dev/shm"} in pod["spec"]["containers"][0][
            "volumeMounts"
        ]


def closed(schema):
    """Kubernetes drops unknown fields silently, so a misspelt one must fail here."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | inner if "properties" in schema else inner


@pytest.mark.skipif(
    "KUBERAY_CRDS" not in os.environ,
    reason="set KUBERAY_CRDS to ray-operator/config/crd/bases in a KubeRay checkout",
)
@pytest.mark.parametrize("kind", MANIFESTS)
def test_manifests_fit_kuberays_schema(kind):
    text = Path(os.environ["KUBERAY_CRDS"], f"ray.io_{kind}.yaml").read_text()
    versions = yaml.load(text, yaml.CSafeLoader)["spec"]["versions"]
    (schema,) = (v["schema"]["openAPIV3Schema"] for v in versions if v["name"] == "v1")
    jsonschema.Draft7Validator(closed(schema)).validate(read(f"deploy/kuberay/{MANIFESTS[kind]}"))
