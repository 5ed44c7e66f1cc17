"""The manual's examples run, and its reference pages match the code."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import msgspec
import pytest

from scripts.harness import ROOT
from signalbox import Manifest, Request, Signal
from signalbox.cli import signalbox
from signalbox.kafka.settings import Settings
from signalbox_schemas.codec import decode
from signalbox_schemas.events import Decision, Event, NextStep
from signalbox_schemas.records import Certificate, Record


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page(name), re.M | re.S)


def test_the_examples_run(namespace, tmp_path):
    steps = [step for name in ("getting-started", "guides", "audit") for step in blocks(name, "sh|python")]
    steps += blocks("operations", "sh")
    steps += [("sh", "signalbox demo"), *blocks("../README", "python")]
    script = "\n".join(code if language == "sh" else f"python -c {shlex.quote(code)}" for language, code in steps)
    environment = namespace(shards=None).environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "-euc", script], cwd=tmp_path, env=environment, start_new_session=True) as shell:
        try:
            assert shell.wait(300) == 0
        finally:
            os.killpg(shell.pid, signal.SIGKILL)  # the worker that the guide leaves running


def test_the_manifest_page_shows_every_default():
    declared, defaults = (tomllib.loads(code) for _, code in blocks("manifest", "toml"))
    full = tomllib.loads(
        Manifest.from_mapping({"models": declared["models"], "constraints": declared["constraints"]}).text
    )
    del full["gate"]["weights"]
    assert Manifest.from_mapping(declared).budget.cap_usd
    assert defaults == {
        key: value for key, value in full.items() if key not in ("models", "constraints", "lenses", "tenants")
    }


def test_the_sample_events_are_valid():
    assert [type(decode(line.encode(), Event, "json")) for line in blocks("events", "json")[0][1].splitlines()] == [
        Request,
        Signal,
        Signal,
    ]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("events", Request),
        ("events", Signal),
        ("events", Decision),
        ("events", NextStep),
        ("audit", Certificate),
        ("audit", Record),
    ],
)
def test_every_field_is_described(name, kind):
    fields = {field.encode_name for field in msgspec.structs.fields(kind)} - {"repeat"}
    assert fields <= set(re.findall(r"`(\w+)`", page(name)))


def test_every_command_and_setting_is_listed():
    names = [
        f"{name} {sub}"
        for name, group in signalbox.commands.items()
        if isinstance(group, click.Group)
        for sub in group.commands
    ]
    names += [*signalbox.commands, *map(str.upper, Settings.model_fields)]
    assert [name for name in names if f"`{name}" not in page("cli")] == []


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda path: path.name
)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists()
        titles = re.findall(r"^#+ (.*)$", linked.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
