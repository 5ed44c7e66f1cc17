import asyncio

import pytest

from signalbox.litellm.desk import Desk, Options
from signalbox_schemas.errors import InvalidInput
from tests.gateway.running import MODELS


@pytest.mark.parametrize(
    ("setting", "name"),
    [('baseline = {model = "large", compare = 0.2}', "compare"), ("cascade = {max_calls = 2}", "max_calls")],
)
def test_a_setting_that_needs_further_calls_is_refused_and_not_ignored(tmp_path, setting, name):
    if name == "max_calls":
        setting += '\nbaseline = {model = "large"}'
    (manifest := tmp_path / "m.toml").write_text(f"{setting}\n{MODELS}")

    async def start():
        Desk(Options(manifest=manifest, data=tmp_path / "data"))

    with pytest.raises(InvalidInput, match=f"{name}.*signalbox serve"):
        asyncio.run(start())
