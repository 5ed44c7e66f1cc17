"""`signalbox demo --serve`, tried as its own words invite."""

import os
import shlex
import sys

import anthropic
import httpx
import openai

from scripts.harness import WorkerProcess, eventually
from tests.gateway.running import HELLO


def test_the_printed_request_and_both_sdks_get_answers(tmp_path, cli):
    command = [sys.executable, "-m", "signalbox", "demo", "--serve", "--port", "0", "--out", str(tmp_path / "demo")]
    with WorkerProcess(command, os.environ, tmp_path / "demo.log") as demo:
        try:
            eventually(lambda: demo.poll() is not None or "Ctrl-C" in demo.log.read_text(), what="the demo")
            [curl] = [line for line in demo.log.read_text().splitlines() if line.startswith("curl")]
            _, _, endpoint, _, header, _, body = shlex.split(curl)
            reply = httpx.post(endpoint, content=body, headers=[header.split(": ")], trust_env=False)
            assert reply.headers["x-signalbox-model"] in reply.json()["choices"][0]["message"]["content"]
            texts = answers_from(demo.events("listening")[0]["url"])
            assert [text.endswith("No real model was called.") for text in texts] == [True] * 5
        finally:
            demo.terminate()
    assert (demo.returncode, cli("audit", "verify", tmp_path / "demo" / "data")[0]) == (0, 0)


def answers_from(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="any") as client:
        with client.chat.completions.stream(model="auto", messages=HELLO) as stream:
            yield stream.get_final_completion().choices[0].message.content
        with client.responses.stream(model="auto", input="Hello") as stream:
            yield stream.get_final_response().output_text
        yield client.responses.create(model="auto", input="Hello").output_text
    with anthropic.Anthropic(base_url=url, api_key="any") as client:
        with client.messages.stream(model="auto", messages=HELLO, max_tokens=500) as stream:
            yield stream.get_final_text()
        yield client.messages.create(model="auto", messages=HELLO, max_tokens=500).content[0].text
