import json
import subprocess
from importlib.metadata import version

import promql_parser
import pytest
from kubernetes_validate import ValidationError, validate
from ruamel.yaml import YAML

from tests.servers.base import REPOSITORY, program

KUBERNETES = "1.33"


@pytest.fixture(scope="module")
def manifests():
    """Folder by folder, since Debian 12's kubectl is too old to take a folder as a resource."""
    yaml, deploy = YAML(typ="safe"), REPOSITORY / "deploy"
    folders = yaml.load(deploy / "kustomization.yaml")["resources"]
    built = [subprocess.check_output([program("kubectl"), "kustomize", deploy / each]) for each in folders]
    return [manifest for text in built for manifest in yaml.load_all(text)]


def of_kind(manifests, kind):
    found = [manifest for manifest in manifests if manifest["kind"] == kind]
    assert found
    return found


def test_the_manifests_fit_the_kubernetes_schemas(manifests):
    for manifest in manifests:
        if not manifest["apiVersion"].startswith("monitoring.coreos.com/"):
            validate(manifest, KUBERNETES, strict=True)
    with pytest.raises(ValidationError):
        deployment = of_kind(manifests, "Deployment")[0]
        validate(deployment | {"spec": deployment["spec"] | {"replicsa": 2}}, KUBERNETES, strict=True)


def test_every_pod_is_locked_down_budgeted_and_scraped(manifests):
    [monitor] = of_kind(manifests, "PodMonitor")
    budgets = [budget["spec"]["selector"] for budget in of_kind(manifests, "PodDisruptionBudget")]
    for deployment in of_kind(manifests, "Deployment"):
        pod = deployment["spec"]["template"]
        [container] = pod["spec"]["containers"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert (
            f"USER {pod['spec']['securityContext']['runAsUser']}" in (REPOSITORY / "Dockerfile").read_text()
        )
        assert deployment["spec"]["selector"] in budgets
        assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]


def test_each_deployment_runs_its_side_on_the_generated_config(manifests):
    maps = {manifest["metadata"]["name"] for manifest in of_kind(manifests, "ConfigMap")}
    pods = [deployment["spec"]["template"]["spec"] for deployment in of_kind(manifests, "Deployment")]
    assert sorted(pod["containers"][0]["args"] for pod in pods) == [["apply"], ["poll"]]
    assert {pod["containers"][0]["image"] for pod in pods} == {f"streamer:{version('streamer')}"}
    assert {pod["volumes"][0]["configMap"]["name"] for pod in pods} <= maps


def test_alerts_and_panels_hold_valid_queries(manifests):
    [rules] = of_kind(manifests, "PrometheusRule")
    dashboard = json.loads((REPOSITORY / "deploy" / "monitoring" / "dashboard.json").read_text())
    queries = [rule["expr"] for group in rules["spec"]["groups"] for rule in group["rules"]]
    queries += [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for query in queries:
        promql_parser.parse(query.replace("$__rate_interval", "1m"))
