"""The README's main path, through real workers on two shards: shadow, read the report, switch on."""

import json
from itertools import count

from aiohttp import web

from scripts.harness import eventually
from tests.gateway import provider as providers
from tests.gateway.running import MODELS

SHADOW = 'baseline = {model = "large", max_quality_loss = 0.1, compare = 1.0, shadow = true}\n' + MODELS


def test_shadow_mode_gathers_the_evidence_to_switch_on_and_a_break_sends_traffic_back(namespace, serve, provider):
    broken, turns = set(), count()

    async def answers_and_grades(call):
        if call.api == "grade":
            return web.json_response({"quality": float(call.model not in broken)})
        answer = providers.whole(call)
        if call.model in broken:
            answer["choices"][0]["message"]["content"] = "Wrong"
        return web.json_response(answer)

    def moved_share(*, is_graded=False):
        replies = [gateway.ask(messages=[{"role": "user", "content": f"Hello {next(turns)}"}]) for _ in range(30)]
        for reply in replies if is_graded else ():
            gateway.grade(reply.request_id, quality=float(reply.model not in broken))
        return sum(reply.model != "large" for reply in replies) / len(replies)

    def savings():
        return json.loads(space.run("audit", "report", "--kafka", "--json").stdout)["savings"]

    space, provider.otherwise = namespace(SHADOW, shards=2), answers_and_grades
    space.start().ready()
    gateway = serve("--kafka", "--grader", f"{provider.url}/grade", manifest=SHADOW, environment=space.environment)
    assert not any(moved_share() for _ in range(6))
    assert "set <code>shadow = false</code>" in gateway.http.get("/report").text

    space.manifest.write_text(SHADOW.replace("true", "false"))
    assert space.run("publish", "--manifest", space.manifest).returncode == 0
    eventually(lambda: moved_share() > 0.5, what="traffic to move")
    shown = savings()
    assert shown["saved_usd"]["low"] > 0
    assert shown["shadow"]["quality_change"]["low"] < 0 < shown["shadow"]["quality_change"]["high"]

    broken |= {"small", "medium"}
    eventually(lambda: moved_share(is_graded=True) < 0.05, what="traffic to go back")
    assert json.loads(space.run("audit", "verify", "--kafka", "--json").stdout)["ok"]
