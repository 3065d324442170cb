"""The files in deploy/, checked by the programs that read them."""

import json
import os
import shutil
import subprocess

import pytest
import yaml
from conftest import ROOT, started

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/draftd"
VALUES = [
    "allowUnauthenticated=true,gpu=false",
    "credentialsSecret=callers,proxy.tlsSecret=tls,storage.className=fast,args={--policy=ngram}",
]


def tool(name, *arguments, **options):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    result = subprocess.run([name, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def validate(path):
    assert "ERROR" not in tool("kubernetes-validate", "--strict", path)


def start_with(arguments):
    """A daemon must take a manifest's flags. Those that name its surroundings are left out."""
    local = ("--listen", "--metrics-listen", "--credentials", "--device=cuda", "--broker")
    with started(*(flag for flag in arguments if not flag.startswith(local))) as daemon:
        assert daemon.json("health", "--probe")["status"] == "SERVING"


@pytest.mark.parametrize("values", VALUES)
def test_the_chart_is_valid_for_kubernetes_haproxy_and_the_daemon(values, tmp_path):
    tool("helm", "lint", "--strict", CHART, "--set", values)
    rendered = tool("helm", "template", "draftd", CHART, "--set", values)
    (tmp_path / "all.yaml").write_text(rendered)
    validate(tmp_path / "all.yaml")
    objects = {item["kind"]: item for item in yaml.safe_load_all(rendered)}
    (tmp_path / "haproxy.cfg").write_text(objects["ConfigMap"]["data"]["haproxy.cfg"])
    environment = {**os.environ, "DRAFTD_PROXY_LISTEN": ":7433"}
    tool("/usr/sbin/haproxy", "-c", "-f", tmp_path / "haproxy.cfg", env=environment)
    start_with(objects["StatefulSet"]["spec"]["template"]["spec"]["containers"][0]["args"])


def test_the_chart_is_not_open_to_every_pod_by_default():
    with pytest.raises(AssertionError, match="set credentialsSecret"):
        tool("helm", "template", "draftd", CHART)


def test_the_sidecar_is_valid():
    path = DEPLOY / "sidecar/deployment.yaml"
    validate(path)
    start_with(
        yaml.safe_load(path.read_text())["spec"]["template"]["spec"]["initContainers"][0]["args"]
    )


def test_the_compose_file_is_valid():
    config = tool("docker-compose", "-f", DEPLOY / "compose/compose.yaml", "config")
    services = yaml.safe_load(config)["services"]
    start_with(services["draftd"]["command"])
    # The package's extension is built from sources outside its own folder.
    assert services["engine"]["build"]["context"] == str(ROOT)
    assert (
        services["engine"]["environment"]["PROMETHEUS_MULTIPROC_DIR"] in services["engine"]["tmpfs"]
    )
    for service in services.values():
        assert ("shm", "/dev/shm") in [(v["source"], v["target"]) for v in service["volumes"]]


def test_the_fleets_compose_file_is_valid():
    files = [f"--file={DEPLOY}/compose/{name}.yaml" for name in ("compose", "fleet")]
    services = yaml.safe_load(tool("docker-compose", *files, "config"))["services"]
    assert services["draftd"]["environment"]["DRAFTD_BROKER"] == "nats://broker:4222"
    assert "--jetstream" in services["broker"]["command"]


def test_an_alert_fires_when_no_metrics_come(tmp_path):
    def case(series, value):
        query = 'count(ALERTS{alertname="DraftdMetricsAbsent", alertstate="firing"}) or vector(0)'
        return {
            "interval": "1m",
            "input_series": [{"series": series, "values": "1x30"}],
            "promql_expr_test": [
                {"expr": query, "eval_time": "20m", "exp_samples": [{"value": value}]}
            ],
        }

    rules = [str(DEPLOY / "monitoring/alerts.yaml")]
    cases = {"rule_files": rules, "tests": [case("other", 1), case("draftd_serving", 0)]}
    (tmp_path / "cases").write_text(json.dumps(cases))
    assert "SUCCESS" in tool("promtool", "test", "rules", tmp_path / "cases")


def test_the_alerts_and_the_dashboards_queries_are_valid(tmp_path):
    dashboard = (DEPLOY / "monitoring/dashboard.json").read_text().replace("$__rate_interval", "1m")
    queries = [
        target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]
    ]
    rules = [{"record": f"query{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    checked = tool(
        "promtool", "check", "rules", DEPLOY / "monitoring/alerts.yaml", tmp_path / "rules"
    )
    assert checked.count("SUCCESS") == 2


def test_the_release_workflow_is_valid():
    assert tool("actionlint", ROOT / ".github/workflows/release.yaml") == ""
