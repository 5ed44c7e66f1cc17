"""Small files of each kind that users bring, in the shapes that LiteLLM 1.108 and promptfoo 0.123 write."""

import csv
import io
import json
import zipfile
from xml.sax.saxutils import escape

PRICES = {
    "sample_spec": {"input_cost_per_token": "a note"},
    "gpt-x": {
        "input_cost_per_token": 2.5e-6,
        "output_cost_per_token": 1e-5,
        "output_cost_per_token_batches": 5e-6,
        "max_input_tokens": 128000,
        "litellm_provider": "openai",
        "mode": "chat",
        "supports_vision": True,
        "supports_function_calling": True,
    },
    "azure/gpt-z": {"input_cost_per_token": 3e-6, "output_cost_per_token": 1.1e-5, "max_input_tokens": 100000},
    "gemini-x": {
        "input_cost_per_token": 1.25e-6,
        "output_cost_per_token": 1e-5,
        "cache_read_input_token_cost": 1.25e-7,
        "cache_creation_input_token_cost": 1.5e-6,
        "input_cost_per_token_above_200k_tokens": 2.5e-6,
        "output_cost_per_token_above_200k_tokens": 1.5e-5,
        "cache_read_input_token_cost_above_200k_tokens": 2.5e-7,
        "input_cost_per_audio_token": 7e-6,
        "max_input_tokens": 1048576,
        "max_output_tokens": 65535,
        "litellm_provider": "vertex_ai-language-models",
        "mode": "chat",
        "supported_modalities": ["text", "image", "audio", "video"],
        "supports_function_calling": True,
        "supports_pdf_input": True,
        "supports_response_schema": True,
    },
    "amazon.nova-x-v1:0": {
        "input_cost_per_token": 8e-7,
        "output_cost_per_token": 3.2e-6,
        "litellm_provider": "bedrock_converse",
    },
    "dashscope/ranged": {
        "tiered_pricing": [
            {"input_cost_per_token": 5e-8, "output_cost_per_token": 4e-7, "range": [0, 256000.0]},
            {"input_cost_per_token": 2.5e-7, "output_cost_per_token": 2e-6, "range": [256000.0, 1e6]},
        ]
    },
    "groq/small": {"input_cost_per_token": 5e-8, "output_cost_per_token": 8e-8},
    "one/twice": {"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6},
    "two/twice": {"input_cost_per_token": 2e-6, "output_cost_per_token": 2e-6},
    "slipped": {"input_cost_per_token": 0.15, "output_cost_per_token": 6e-7},
    "image": {"input_cost_per_pixel": 1e-8},
    "vectors": {"input_cost_per_token": 2e-8, "output_cost_per_token": 0.0, "mode": "embedding"},
    "speech": {"input_cost_per_token": 1e-6, "output_cost_per_token": 2e-5, "supported_output_modalities": ["audio"]},
}

CONFIG = """\
model_list:
  - model_name: smart
    litellm_params: {model: openai/gpt-x, api_key: sk-hunter2, rpm: 100, tpm: 5000, max_tokens: 50}
  - model_name: smart
    litellm_params: {model: azure/our-deployment, api_key: os.environ/AZURE_KEY}
    model_info: {base_model: azure/gpt-z}
    rpm: 50
  - model_name: long
    litellm_params: {model: vertex_ai/gemini-x}
  - model_name: negotiated
    litellm_params: {model: vertex_ai/gemini-x, input_cost_per_token: 1e-6}
  - model_name: ours
    litellm_params: {model: hosted_vllm/tuned}
    model_info: {input_cost_per_token: 1e-7, output_cost_per_token: 0.0000002, max_input_tokens: 8192}
  - model_name: search
    litellm_params: {model: vectors}
  - model_name: "anthropic/*"
    litellm_params: {model: "anthropic/*"}
router_settings:
  model_group_alias: {best: smart, hidden: {model: long, hidden: true}}
"""


def payload(number, model="a", **more):
    """One of LiteLLM's standard logging payloads."""
    return {
        "id": f"{model}{number}",
        "call_type": "acompletion",
        "model": model,
        "messages": [{"role": "user", "content": f"q {number}"}],
        "status": "success",
        "response_cost": 0.001,
        "prompt_tokens": 10,
        "completion_tokens": 990,
        "startTime": 5.0,
        "endTime": 8.0,
    } | more


def spend_log(number, model="a", **more):
    """A row of LiteLLM's spend-log table. By default it stores no prompt."""
    usage = {"prompt_tokens_details": {"cached_tokens": 1500}, "cache_creation_input_tokens": 100}
    return {
        "request_id": f"{model}{number}",
        "call_type": "acompletion",
        "spend": 0.003,
        "prompt_tokens": 2000,
        "completion_tokens": 50,
        "startTime": "2026-03-01 10:00:00.25",
        "endTime": "2026-03-01 10:00:02",
        "model": model,
        "model_group": "",
        "custom_llm_provider": "",
        "metadata": {"usage_object": usage},
        "cache_hit": "None",
        "messages": {},
        "status": "success",
        "proxy_server_request": {},
    } | more


def promptfoo_result(provider, prompt, **more):
    return {
        "provider": {"id": provider, "label": ""},
        "prompt": {"raw": prompt, "label": "{{question}}"},
        "response": {"output": "no", "tokenUsage": {"total": 30, "prompt": 10, "completion": 20}},
        "error": "Expected output to contain yes",
        "failureReason": 1,
        "gradingResult": {"pass": False, "score": 0.25, "reason": "Expected output to contain yes"},
        "success": False,
        "score": 0.25,
        "latencyMs": 1200,
        "cost": 0.002,
    } | more


def as_csv(records):
    """Nested values become JSON text, as a database exports them."""
    out = io.StringIO()
    writer = csv.DictWriter(out, list(dict.fromkeys(key for record in records for key in record)))
    writer.writeheader()
    for record in records:
        writer.writerow({k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()})
    return out.getvalue()


def workbook(sheets):
    """The least that makes an .xlsx file."""

    def cell(value):
        is_text = isinstance(value, str)
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>' if is_text else f"<c><v>{value}</v></c>"

    out, numbered = io.BytesIO(), list(enumerate(sheets, 1))
    relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    with zipfile.ZipFile(out, "w") as archive:
        root = f'<Relationship Id="w" Type="{relation}/officeDocument" Target="xl/workbook.xml"/>'
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        listed = "".join(f'<sheet name="{name}" sheetId="{i}" r:id="s{i}"/>' for i, name in numbered)
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{relation}"><sheets>{listed}</sheets></workbook>')
        links = "".join(
            f'<Relationship Id="s{i}" Type="{relation}/worksheet" Target="worksheets/sheet{i}.xml"/>'
            for i, _ in numbered
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for i, name in numbered:
            rows = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in sheets[name])
            archive.writestr(f"xl/worksheets/sheet{i}.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>")
    return out.getvalue()
