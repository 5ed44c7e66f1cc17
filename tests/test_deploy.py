"""The deployment files name only commands, settings and metrics that exist. Nothing here starts a container."""

import json
import re
from pathlib import Path

import click
import pytest
import yaml

from signalbox import Manifest
from signalbox.cli import signalbox
from signalbox.kafka.settings import Settings
from signalbox.worker.metrics import Metrics

DEPLOY = Path(__file__).parent.parent / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
CONTAINER = yaml.safe_load((DEPLOY / "kubernetes/worker.yaml").read_text())["spec"]["template"]["spec"]["containers"][0]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        COMPOSE["topics"]["command"],
        COMPOSE["worker"]["command"],
        CONTAINER["args"],
        json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1]),
    ],
)
def test_commands_parse(arguments):
    command, arguments = signalbox, [a.replace("/etc/signalbox", str(DEPLOY / "kubernetes")) for a in arguments]
    while isinstance(command, click.Group):
        command = command.commands[arguments.pop(0)]
    assert not command.make_context("signalbox", arguments).args


def test_settings_exist_and_the_image_is_not_root():
    text = DOCKERFILE + json.dumps(COMPOSE["worker"]) + (DEPLOY / "kubernetes/kustomization.yaml").read_text()
    assert set(re.findall(r"\b(?:KAFKA|REDIS|SIGNALBOX)_[A-Z_]*[A-Z]\b", text)) <= {
        name.upper() for name in Settings.model_fields
    }
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.M)
    assert Manifest.load(DEPLOY / "kubernetes/signalbox.toml").names


@pytest.mark.parametrize("name", ["alerts.yaml", "dashboard.json", "../docs/operations.md"])
def test_metrics_exist(name):
    endings = {"counter": "_total", "histogram": "_bucket", "gauge": ""}
    known = {family.name + endings[family.type] for family in Metrics().registry.collect()}
    used = set(re.findall(r"signalbox_[a-z_]+", (DEPLOY / name).read_text()))
    assert len(used) > 8
    assert used <= known


@pytest.mark.parametrize("name", ["alerts.yaml", "dashboard.json"])
def test_counters_are_read_as_changes_and_gauges_are_not(name):
    """A counter's level says only how long its process has run, unless the series is new."""
    text = re.sub(r"\((\w+_total) > 0 unless \1 offset \w+\)", "", (DEPLOY / name).read_text())
    uses = re.findall(r"(?:(\w+) ?\()?(signalbox_\w+)", text)
    assert uses
    for function, metric in uses:
        assert (function in ("rate", "increase")) == metric.endswith(("_total", "_bucket")), metric
