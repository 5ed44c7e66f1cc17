"""A real `signalbox serve` process, and the official SDKs pointed at it."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import anthropic
import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from scripts.harness import WorkerProcess, eventually
from signalbox import audit
from signalbox_schemas.records import Certificate, Observation

APIS = ("chat", "responses", "messages")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)
UPSTREAM_KEY = "sk-upstream/0123456789abcdef"
HELLO = [{"role": "user", "content": "Hello"}]

# The prices are so far apart that nothing that is learned can change the order: small, medium, large.
MODELS = """
[models.small]
input_usd_per_mtok = 0.001
output_usd_per_mtok = 0.002
cached_input_usd_per_mtok = 0.0001
cache_write_usd_per_mtok = 0.00125
context_tokens = 1000000
capabilities = ["tools", "json_schema"]
aliases = ["vendor/small-1"]

[models.medium]
input_usd_per_mtok = 0.2
output_usd_per_mtok = 0.4
context_tokens = 900000
capabilities = ["tools", "json_schema"]

[models.large]
input_usd_per_mtok = 30.0
output_usd_per_mtok = 60.0
context_tokens = 2000000
capabilities = ["tools", "json_schema", "vision"]
"""
CHEAPEST_FIRST = "objective = {lambda = 1e9, latency_unit_s = inf}\nexploration.enabled = false\n"
MANIFEST = CHEAPEST_FIRST + MODELS


@dataclass
class Reply:
    text: str
    headers: httpx.Headers
    events: list

    @property
    def model(self):
        return self.headers["x-signalbox-model"]

    @property
    def request_id(self):
        return self.headers["x-signalbox-request-id"]


def body_for(api, **fields):
    return (
        {"model": "auto"}
        | {"responses": {"input": "Hello"}, "chat": {"messages": HELLO}}.get(
            api, {"messages": HELLO, "max_tokens": 100}
        )
        | fields
    )


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


class Gateway:
    def __init__(self, folder, *arguments, manifest=MANIFEST, environment=None):
        folder.mkdir(exist_ok=True)
        self.manifest, self.data = folder / "signalbox.toml", folder / "data"
        self.manifest.write_text(manifest)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SIGNALBOX_", "OTEL_"))}
        self._environment = inherited | {"SIGNALBOX_UPSTREAM_API_KEY": UPSTREAM_KEY} | (environment or {})
        places = "--manifest", self.manifest, "--data", self.data, "--port", 0
        self._command = [sys.executable, "-m", "signalbox", "serve", *map(str, [*places, *arguments])]
        self._folder, self._starts = folder, 0
        self.start()

    def launch(self):
        self._starts += 1
        return WorkerProcess(self._command, self._environment, self._folder / f"serve-{self._starts}.log")

    def start(self):
        self.process = process = self.launch()
        eventually(lambda: process.poll() is not None or process.events("listening"), what="the gateway")
        assert process.poll() is None, process.log.read_text()
        self.url = process.events("listening")[0]["url"]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        options = {"api_key": "sk-the-callers-own-key", "max_retries": 0, "timeout": 60}
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=self.url, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()
        if self.process.events("the keeper has opened the data folder"):
            eventually(lambda: has_ended(self.keeper), what="the keeper's end")
        for client in self.http, self.openai, self.anthropic:
            client.close()

    def create(self, api, key=None, **fields):
        """The SDK's raw response."""
        sdk = self.anthropic if api == "messages" else self.openai
        sdk = sdk.with_options(api_key=key) if key else sdk
        resource = sdk.chat.completions if api == "chat" else getattr(sdk, api)
        return resource.with_raw_response.create(**body_for(api, **fields))

    def ask(self, api="chat", seen=None, **fields):
        """Ask through the API's SDK, and read the whole answer. `seen` collects a stream's events."""
        raw, events = self.create(api, **fields), [] if seen is None else seen
        if not fields.get("stream"):
            return Reply(text_of(api, answer := raw.parse()), raw.headers, [answer])
        for event in raw.parse():
            events.append(event)
        return Reply("".join(piece_of(api, event) for event in events), raw.headers, events)

    def grade(self, request_id, key=None, **fields):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return self.http.post("/v1/feedback", json={"request_id": request_id, "quality": 1} | fields, headers=headers)

    def records(self):
        if self.process.poll() is None:
            self.http.get("/healthz")  # It answers once the folder has all that was reported.
        return list(audit.read(self.data))

    @property
    def keeper(self):
        return self.process.events("the keeper has opened the data folder")[-1]["pid"]

    def observations(self, request_id=None):
        records = [record for record in self.records() if isinstance(record, Observation)]
        return [record for record in records if request_id in (None, record.signal.request_id)]

    def signals(self, request_id=None):
        return [record.signal for record in self.observations(request_id)]

    def certificates(self):
        return [record for record in self.records() if isinstance(record, Certificate)]

    def latest_signals(self):
        return self.signals(self.certificates()[-1].request_id)

    def metric(self, name, key=None, **labels):
        """Summed over the labels that are not given."""
        text = self.http.get("/metrics", headers={"authorization": f"Bearer {key}"} if key else {}).text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        named = [sample for sample in samples if sample.name in (name, f"signalbox_gateway_{name}")]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


def text_of(api, answer):
    if api == "messages":
        return "".join(block.text for block in answer.content if block.type == "text")
    return answer.output_text if api == "responses" else answer.choices[0].message.content


def piece_of(api, event):
    if api == "chat":
        return "".join(choice.delta.content or "" for choice in event.choices)
    if api == "responses":
        return event.delta if event.type == "response.output_text.delta" else ""
    return getattr(event.delta, "text", "") if event.type == "content_block_delta" else ""
