import json
import tomllib
from pathlib import Path

import pytest

from signalbox import Manifest
from signalbox_schemas.manifest import Model, Tier
from tests.history.samples import CONFIG, PRICES, as_csv, spend_log


@pytest.fixture
def init(cli):
    Path("p.json").write_text(json.dumps(PRICES))
    Path("config.yaml").write_text(CONFIG)

    def run(*arguments):
        code, out, error = cli("init", "--prices", "p.json", "--out", "-", *arguments)
        assert code == 0, error
        return Manifest.parse(out).models, error

    return run


def test_a_bare_init_is_valid_and_declares_no_unit(cli):
    assert cli("init")[1] == Path("signalbox.toml").read_text()
    assert json.loads(cli("check", "signalbox.toml", "--json")[1])["warnings"] == []
    assert list(tomllib.loads(Path("signalbox.toml").read_text())["objective"]) == ["lambda"]


def test_tiers_cache_prices_limits_and_capabilities_are_carried(init):
    models, error = init("--model", "vertex_ai/gemini-x", "--model", "ranged")
    assert models["vertex_ai/gemini-x"] == Model(
        input_usd_per_mtok=1.25,
        output_usd_per_mtok=10,
        cached_input_usd_per_mtok=0.125,
        cache_write_usd_per_mtok=1.5,
        tiers=(Tier(200_000, 2.5, 15, cached_input_usd_per_mtok=0.25, cache_write_usd_per_mtok=1.5),),
        context_tokens=1048576,
        max_output_tokens=65535,
        capabilities=("tools", "vision", "audio", "video", "pdf", "json_schema"),
    )
    assert models["ranged"] == Model(0.05, 0.4, tiers=(Tier(256_000, 0.25, 2),))
    assert "leaves out: input_cost_per_audio_token\n" in error


def test_a_model_is_found_with_or_without_its_provider(init):
    names = ["openai/gpt-x", "bedrock/amazon.nova-x-v1:0", "bedrock/converse/amazon.nova-x-v1:0", "small", "slipped"]
    models, error = init(*(f"--model={name}" for name in names))
    assert [models[name].output_usd_per_mtok for name in names] == [10, 3.2, 3.2, 0.08, 0.6]
    assert "'small' is priced as 'groq/small'" in error
    assert "models.slipped.input_usd_per_mtok = 150000 looks like a unit slip" in error


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gpt-y", "did you mean gpt-x"),
        ("azure/gpt-x", "no price"),
        ("twice", "several"),
        ("image", "no input_cost"),
        ("vectors", "its mode is embedding"),
        ("speech", "writes no text"),
    ],
)
def test_a_price_is_never_guessed(cli, init, name, cause):
    code, _, error = cli("init", "--prices", "p.json", "--model", name)
    assert (code, cause in error, Path("signalbox.toml").exists()) == (2, True, False)


def test_a_proxys_config_gives_a_model_for_each_chat_group(init):
    models, error = init("--from", "config.yaml")
    assert list(models) == ["smart", "long", "negotiated", "ours"]
    aliases = ("openai/gpt-x", "gpt-x", "azure/our-deployment", "our-deployment", "best")
    assert models["smart"] == Model(3, 11, context_tokens=100_000, rpm=150, aliases=aliases)
    assert models["ours"] == Model(0.1, 0.2, context_tokens=8192, aliases=("hosted_vllm/tuned", "tuned"))
    assert (models["long"].aliases, len(models["long"].tiers)) == (("hidden",), 1)
    negotiated = models["negotiated"]
    assert (negotiated.input_usd_per_mtok, negotiated.output_usd_per_mtok, negotiated.tiers) == (1, 10, ())
    assert all(note in error for note in ("smart: its deployments differ", "search: left out", "anthropic/*: left out"))


def test_a_config_may_include_others_and_prices_that_it_lacks_stay_blank(cli, init):
    Path("main.YML").write_text("include: [config.yaml, main.YML]", "utf-16")
    code, out, error = cli("init", "--from", "main.YML", "--model", "long", "--model", "ours")
    assert (code, "fill in those of long," in error) == (0, True)
    assert ["input_usd_per_mtok" in table for table in tomllib.loads(out)["models"].values()] == [False, True]


def test_an_error_in_a_config_quotes_no_key(cli, init):
    Path("config.yaml").write_text(CONFIG.replace("sk-hunter2,", "sk-hunter2: ]"))
    code, _, error = cli("init", "--from", "config.yaml")
    assert (code, "line 3" in error, "hunter2" in error) == (2, True, False)


def test_a_log_gives_the_names_that_callers_use_and_then_fits(cli, init):
    logs = [spend_log(0, "gemini-x", model_group="long", custom_llm_provider="vertex_ai"), spend_log(1, "gpt-x")]
    logs += [spend_log(2, "gtp-x", status="failure", metadata={"error_information": {"error_code": "400"}})]
    Path("spend.csv").write_text(as_csv(logs))
    assert cli("init", "--from", "spend.csv", "--prices", "p.json")[0] == 0
    models = Manifest.load("signalbox.toml").models
    assert {name: m.aliases for name, m in models.items()} == {"long": ("gemini-x", "vertex_ai/gemini-x"), "gpt-x": ()}
    assert "`aliases`: gtp-x\n" in cli("fit", "spend.csv", "--manifest", "signalbox.toml", "--out", "s")[2]


def test_a_model_that_answered_requests_with_tools_is_declared_to_have_them(cli):
    tools = [{"type": "function", "function": {"name": "f"}}]
    row = {"prompt": "x", "tools": tools, "outcomes": {"a": {"quality": 1}, "b": {"status": "error"}}}
    Path("h.json").write_text(json.dumps(row))
    assert tomllib.loads(cli("init", "--from", "h.json")[1])["models"] == {"a": {"capabilities": ["tools"]}, "b": {}}
