"""The deployment files name only commands, settings and metrics that exist. Nothing here starts a container."""

import json
import re
from contextlib import closing
from pathlib import Path

import click
import pytest
import yaml

from signalbox import Manifest
from signalbox.cli import signalbox
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.deciding.keeper import Keeper
from signalbox.gateway.metrics import Metrics as GatewayMetrics
from signalbox.gateway.upstreams import KEY_VARIABLE
from signalbox.kafka.settings import Settings
from signalbox.worker.metrics import Metrics

DEPLOY = Path(__file__).parent.parent / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
CONTAINER = yaml.safe_load((DEPLOY / "kubernetes/worker.yaml").read_text())["spec"]["template"]["spec"]["containers"][0]
GATEWAY, SERVICE, _ = yaml.safe_load_all((DEPLOY / "kubernetes/gateway.yaml").read_text())
GATEWAY_POD = GATEWAY["spec"]["template"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        COMPOSE["topics"]["command"],
        COMPOSE["worker"]["command"],
        COMPOSE["gateway"]["command"],
        CONTAINER["args"],
        GATEWAY_POD["spec"]["containers"][0]["args"],
        json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1]),
    ],
)
def test_commands_parse(arguments):
    assert not parsed(arguments).args


def parsed(arguments):
    command, arguments = signalbox, [a.replace("/etc/signalbox", str(DEPLOY / "kubernetes")) for a in arguments]
    while isinstance(command, click.Group):
        command = command.commands[arguments.pop(0)]
    return command.make_context("signalbox", arguments)


def test_the_gateway_is_reached_on_its_port_and_is_given_time_to_drain():
    [container], compose = GATEWAY_POD["spec"]["containers"], COMPOSE["gateway"]
    options = parsed(container["args"]).params
    assert SERVICE["spec"]["selector"] == GATEWAY_POD["metadata"]["labels"]
    assert container["ports"] == [{"name": SERVICE["spec"]["ports"][0]["targetPort"], "containerPort": options["port"]}]
    pause_s = float(container["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert GATEWAY_POD["spec"]["terminationGracePeriodSeconds"] > pause_s + options["drain_s"]
    options = parsed(compose["command"]).params
    assert compose["ports"] == [f"127.0.0.1:8080:{options['port']}"]
    assert float(compose["stop_grace_period"].removesuffix("s")) > options["drain_s"]


def test_settings_exist_and_the_image_is_not_root():
    services = json.dumps([COMPOSE["worker"], COMPOSE["gateway"]])
    text = DOCKERFILE + services + (DEPLOY / "kubernetes/kustomization.yaml").read_text()
    known = {"SIGNALBOX_API_KEYS", KEY_VARIABLE, *(name.upper() for name in Settings.model_fields)}
    assert set(re.findall(r"\b(?:KAFKA|REDIS|SIGNALBOX)_[A-Z_]*[A-Z]\b", text)) <= known
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.M)
    assert Manifest.load(DEPLOY / "kubernetes/signalbox.toml").names


@pytest.mark.parametrize("name", ["alerts.yaml", "dashboard.json", "../docs/operations.md"])
def test_metrics_exist(name, tmp_path):
    endings = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"], "gauge": [""]}
    with closing(Folder(tmp_path, Manifest.load(DEPLOY / "kubernetes/signalbox.toml"))) as folder:
        registries = Metrics().registry, GatewayMetrics().registry, Keeper(folder)._registry
    families = [family for registry in registries for family in registry.collect()]
    known = {family.name + ending for family in families for ending in endings[family.type]}
    used = set(re.findall(r"signalbox_[a-z_]+", (DEPLOY / name).read_text()))
    assert len(used) > 8
    assert used <= known


@pytest.mark.parametrize("name", ["alerts.yaml", "dashboard.json"])
def test_counters_are_read_as_changes_and_gauges_are_not(name):
    """A counter's level says only how long its process has run, unless the series is new."""
    text = re.sub(r"\((\w+_total\S*) > 0 unless \1 offset \w+\)", "", (DEPLOY / name).read_text())
    uses = re.findall(r"(?:(\w+) ?\()?(signalbox_\w+)", text)
    assert uses
    for function, metric in uses:
        assert (function in ("rate", "increase")) == metric.endswith(("_total", "_bucket", "_sum", "_count")), metric
