import math

import pytest

from signalbox import InvalidInput, Manifest

BASE = "models.a = {input_usd_per_mtok = 0, output_usd_per_mtok = 1}\n"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "models"),
        (BASE + "objective.lamda = 1", "lamda"),
        (BASE + "objective.lambda = nan", "objective.lambda"),
        (BASE + "objective.cost_unit_usd = 0", "objective.cost_unit_usd"),
        (BASE + 'models."b.5" = {input_usd_per_mtok = 1}', "output_usd_per_mtok` - at `models.b.5"),
        (BASE + "models.b = {input_usd_per_mtok = -1, output_usd_per_mtok = 1}", "models.b.input_usd_per_mtok"),
        (BASE + "models.b = {input_usd_per_mtok = 1, output_usd_per_mtok = 1, regions = [1]}", "models.b.regions"),
        (
            BASE + "models.b = {input_usd_per_mtok = 1, output_usd_per_mtok = 1, limits = {pii = 1}}",
            "models.b.limits.pii",
        ),
        (BASE + "lenses.ok.support = {x = 1}\nlenses.bad.support = {x = 1, y = 0}", "lenses.bad.support.y"),
        (BASE + "lenses.bad.penalty = {retries = -1}", "lenses.bad.penalty.retries"),
        (BASE + "constraints.c = {weights = {x = 0}, limit = 0}", "constraints.c.weights.x"),
        (BASE + "constraints.c = {weights = {x = -1}, limit = 0}", "constraints.c.weights.x"),
        (BASE + "constraints.c = {weights = {x = 1}, limit = 0, defaults = {y = 0}}", "constraints.c.defaults.y"),
        (BASE + 'boundary.defer_to = "z"', "boundary.defer_to"),
        (BASE + "gate.weights = {X = 1}", "gate.weights"),
        (BASE + "schema_version = 2", "schema_version"),
        ("models = [", "TOML"),
    ],
)
def test_an_error_names_its_key(text, named):
    with pytest.raises(InvalidInput, match=named):
        Manifest.parse(text)


def test_the_digest_is_taken_after_defaults_and_ignores_order():
    spelt_out = "seed = 0\nobjective.lambda = 0.1\nmodels.a = {output_usd_per_mtok = 1.0, input_usd_per_mtok = 0.0}"
    assert Manifest.parse(spelt_out).digest == Manifest.parse(BASE).digest != Manifest.parse(BASE + "seed = 1").digest


def test_an_infinite_latency_unit_survives_the_canonical_text():
    manifest = Manifest.parse(BASE + "objective.latency_unit_s = inf")
    assert math.isinf(Manifest.parse(manifest.text).objective.latency_unit_s)


def test_a_file_saved_on_windows_is_the_same_manifest(tmp_path):
    (tmp_path / "m.toml").write_bytes(b"\xef\xbb\xbf" + BASE.replace("\n", "\r\n").encode())
    assert Manifest.load(tmp_path / "m.toml").digest == Manifest.parse(BASE).digest
