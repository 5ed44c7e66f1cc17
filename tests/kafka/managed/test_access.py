"""Each role does its work with the grants that the manual's table gives it, and with no others."""

import asyncio
import re
from typing import get_args

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType

from scripts.harness import ROOT, Namespace, eventually
from signalbox import Client, InvalidInput
from signalbox.demo.providers import MANIFEST
from signalbox.gateway.memory.redis_table import RedisTable
from signalbox.gateway.memory.table import ENTRY_BYTES
from signalbox.kafka import topics
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings, Topic

pytestmark = pytest.mark.services
SECTION = (ROOT / "docs/operations.md").read_text().partition("## Access")[2].partition("\n## ")[0]
ROWS = re.findall(r"^\| (\w+) \| ([A-Z][\w, ]+) \| (.+) \|$", SECTION, re.M)


def resources(cell, namespace):
    if cell == "every topic":
        return [ResourcePattern(ResourceType.TOPIC, f"{namespace}.{name}") for name in get_args(Topic)]
    kind = {"group": ResourceType.GROUP, "transactional": ResourceType.TRANSACTIONAL_ID}.get(cell.split()[0])
    pattern = ACLResourcePatternType.PREFIXED if "prefixed" in cell else ACLResourcePatternType.LITERAL
    names = [name.replace("NS", namespace) for name in re.findall("`(.+?)`", cell)]
    return [ResourcePattern(kind or ResourceType.TOPIC, name, pattern) for name in names]


def grant(space, rows):
    acls = [
        ACL(f"User:{role}", "*", ACLOperation[re.sub(r"\B([A-Z])", r"_\1", verb).upper()], ACLPermissionType.ALLOW, on)
        for role, verbs, cell in rows
        for verb in verbs.split(", ")
        for on in resources(cell, space.settings.namespace)
    ]
    with topics.admin(space.settings) as admin:
        assert not admin.create_acls(acls)["failed"]
        # Each broker learns of them a moment later, and any may answer.
        eventually(lambda: all(admin.describe_acls(acls[-1])[0] for _ in range(20)))


def redis_login(managed, space, role):
    rules = re.search(rf"^ACL SETUSER {role} (.+)$", SECTION, re.M)[1].replace("NS:", f"{space.settings.namespace}:")
    space.settings.redis().execute_command("ACL", "SETUSER", role, *rules.split())
    return {"REDIS_URL": f"redis://{role}:PASSWORD@127.0.0.1:{managed.redis.port}"}


def settings_of(managed, space, role):
    named = {name.lower(): value for name, value in managed.environment(role).items()}
    return Settings.read(**named, signalbox_namespace=space.settings.namespace)


def test_each_role_can_do_its_work(managed, tmp_path):
    def run(role, *arguments, space):
        login = redis_login(managed, space, role) if role == "operator" else {}
        result = space.run(*arguments, **managed.environment(role) | login)
        assert result.returncode == 0, result.stderr
        return result.stdout

    with Namespace(managed.environment(), tmp_path, MANIFEST, shards=None) as space:
        other = Namespace(managed.environment(), tmp_path, MANIFEST, shards=None)
        for each in space, other:
            grant(each, ROWS)
            run("operator", "topics", "create", "--partitions", 2, "--reply-lanes", 1, space=each)
        worker = space.start(**managed.environment("worker") | redis_login(managed, space, "worker")).ready()
        with Client(settings_of(managed, space, "gateway")) as client:
            model = client.route({"id": "r", "prompt": "x"}, 60).model
            client.observe({"id": "s", "request_id": "r", "model": model, "quality": 1.0})
        assert "active on all 2" in run("operator", "publish", "--manifest", space.manifest, "--wait", 60, space=space)
        run("operator", "lift", model, space=space)
        run("operator", "state", "export", tmp_path / "state", space=space)
        run("operator", "state", "import", tmp_path / "state", space=other)
        assert "1 certificate" in run("auditor", "audit", "verify", "--kafka", space=space)
        assert "0 differ" in run("analyst", "audit", "reproduce", "--kafka", space=space)
        run("analyst", "replay", "--kafka", "--manifest", space.manifest, "--audit", tmp_path / "log", space=space)
        topics.trim(settings_of(managed, space, "worker"), "journal", 0, 0)
        assert (worker.metric("signalbox_shard_failures_total"), worker.metric("signalbox_redis_up")) == (0, 1)
        assert not worker.events("not trimmed")
        refused = space.run("publish", "--manifest", space.manifest, **managed.environment("worker"))
        assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)


def test_a_gateway_can_keep_its_table_in_redis(managed, tmp_path):
    space = Namespace(managed.environment(), tmp_path, MANIFEST, shards=None)
    redis = Settings.read(redis_url=redis_login(managed, space, "gateway")["REDIS_URL"]).redis()

    async def use():
        table, entry = RedisTable(redis, space.settings.namespace), b"x" * ENTRY_BYTES
        await table.put([entry])
        await table.get([entry])
        await table.close()

    asyncio.run(use())
    assert len(space.settings.redis().keys(f"{space.settings.namespace}:makers:*")) == 1
    assert [entry for entry in space.settings.redis().acl_log() if entry["username"] == "gateway"] == []


def test_a_missing_grant_is_named(managed, tmp_path):
    space = Namespace(managed.environment(), tmp_path, MANIFEST, shards=1)
    grant(space, [("worker", "Describe", "every topic"), ("gateway", "Read", "every topic")])
    with pytest.raises(InvalidInput, match="allow DescribeConfigs"):
        topics.check(settings_of(managed, space, "worker"))
    with pytest.raises(InvalidInput, match="no access"):
        Client(settings_of(managed, space, "auditor"), connect_s=60)
    client = Client(settings_of(managed, space, "gateway"), connect_s=60)
    client.observe({"id": "s", "model": "mini", "status": "ok"})
    with pytest.raises(Unreachable, match=r"1 signals were dropped.*TopicAuthorizationFailed"):
        client.close(60)
