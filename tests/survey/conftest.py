import asyncio
import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from tests.gateway.provider import Provider, whole

MANIFEST = """
[baseline]
model = "large"
[models.large]
input_usd_per_mtok = 10.0
output_usd_per_mtok = 30.0
capabilities = ["tools"]
[models.small]
input_usd_per_mtok = 1.0
output_usd_per_mtok = 2.0
capabilities = ["tools"]
"""
PRICES = {"large": (10e-6, 30e-6), "small": (1e-6, 2e-6)}


def sums(count):
    return [{"model": "auto", "messages": [{"role": "user", "content": f"{n} + {n}"}]} for n in range(count)]


class World:
    """Two models that add, of which the small one is wrong for each fourth number, and a grader that knows it."""

    def __init__(self, provider, grader, cli):
        self.provider, self.grader, self._cli = provider, grader, cli
        provider.otherwise, grader.otherwise = self.answers, self.grades
        self.bill, self.output_tokens, self.input_tokens = 0.0, 20, 12
        Path("m.toml").write_text(MANIFEST)

    async def answers(self, call):
        if call.api != "chat":
            return web.json_response(whole(call))
        text = call.body["messages"][-1]["content"]
        if code := re.match(r"Request (\w+): ", text):
            number = int(re.search(r'"(\d+) \+', text)[1])
            shown = re.findall(r'^Answer (\w) \w+: \{"content": "(\d+)', text, re.MULTILINE)
            content = " ".join([code[1], *(f"{letter}={10 * (int(said) == 2 * number)}" for letter, said in shown)])
        else:
            number = int(re.match(r"\d*", text)[0] or 1)
            content = str(2 * number + (call.model == "small" and number % 4 == 0))
        limit = call.body.get("max_tokens") or call.body["max_completion_tokens"]
        output_tokens, (per_input, per_output) = min(self.output_tokens, limit), PRICES[call.model]
        self.bill += self.input_tokens * per_input + output_tokens * per_output
        await asyncio.sleep(0.002)
        ending = "length" if output_tokens == limit else "stop"
        choice = {"message": {"role": "assistant", "content": content}, "finish_reason": ending}
        usage = {"prompt_tokens": self.input_tokens, "completion_tokens": output_tokens}
        return web.json_response({"choices": [choice], "usage": usage})

    async def grades(self, call):
        number = int(call.body["request"]["messages"][-1]["content"].split()[0])
        return web.json_response({"quality": float(call.body["answer"]["content"] == str(2 * number))})

    def arguments(self, *more, usd=100, prompts="p.jsonl"):
        upstream = () if {"--upstream", "--upstreams"} & set(more) else ("--upstream", self.provider.url)
        return ["survey", prompts, "--manifest", "m.toml", *upstream, "--max-usd", str(usd), "--out", "h.jsonl", *more]

    def survey(self, records, *more, **options):
        if records is not None:
            Path("p.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return self._cli(*self.arguments(*more, **options))

    @property
    def graded(self):
        return "--grader", self.grader.url

    @property
    def rows(self):
        return [json.loads(line) for line in Path("h.jsonl").read_text().splitlines()]

    @property
    def sent(self):
        return [(call.model, call.body["messages"][-1]["content"]) for call in self.provider.calls]


@pytest.fixture
def world(cli, monkeypatch):
    monkeypatch.delenv("SIGNALBOX_UPSTREAM_API_KEY", raising=False)
    monkeypatch.setattr("signalbox.survey.calling.FIRST_PAUSE_S", 0.001)
    servers = Provider(), Provider()
    yield World(*servers, cli)
    for server in servers:
        server.close()
