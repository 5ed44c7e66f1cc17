import numpy as np
import pytest
from msgspec.structs import replace

from signalbox import InvalidInput, Router
from signalbox.demo.providers import simulate
from signalbox.offline.evaluation.truth import taken
from signalbox.offline.fitting.prior import fit_prior
from tests.worlds import one, router_of

PAST, WORLD = list(simulate(2000, seed=1).history()), simulate(1000, seed=2)


@pytest.mark.parametrize("one_model_a_row", [False, True])
def test_a_fitted_router_beats_every_fixed_model(one_model_a_row):
    names = WORLD.manifest.names
    rows = (
        [replace(row, outcomes={names[i % 4]: row.outcomes[names[i % 4]]}) for i, row in enumerate(PAST)]
        if one_model_a_row
        else PAST
    )
    routed = Router.from_manifest(WORLD.manifest).fit(rows).route(map(WORLD.request, range(1000)))
    utility = WORLD.truth.utility(WORLD.manifest.objective)
    assert taken(utility, np.array([names.index(c.model) for c in routed])).mean() > utility.mean(0).max() + 0.04


def test_the_same_history_gives_the_same_prior():
    assert fit_prior(PAST[:300], WORLD.manifest).digest == fit_prior(PAST[:300], WORLD.manifest).digest


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prompts", [["x"], [""] * 60, ["same"] * 120, [chr(0x4E00 + i) for i in range(60)]])
def test_a_tiny_or_monotonous_history_still_fits(prompts):
    rows = [{"prompt": prompt, "outcomes": {"a": {"quality": 0.0}, "b": {"quality": 1.0}}} for prompt in prompts]
    assert one(router_of(exploration={"enabled": False}).fit(rows)).model == "b"


@pytest.mark.parametrize(
    ("rows", "cause"), [([], "no rows"), ([{"prompt": "x", "outcomes": {"z": {}}}], "none of the manifest's models")]
)
def test_a_useless_history_is_refused(rows, cause):
    with pytest.raises(InvalidInput, match=cause):
        router_of().fit(rows)
