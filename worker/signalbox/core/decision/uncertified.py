"""Answers for which nothing is decided or logged: to a repeated id, and to a request that is set aside."""

import math
from typing import Any

from msgspec.structs import replace

from signalbox_schemas.events import Decision
from signalbox_schemas.records import Boundary, Candidates, Certificate, Constraints, Estimate, TrustRegion, Weights
from signalbox_state.shard import ShardState


class Uncertified(Certificate):
    """It has a certificate's shape, so that the library returns one type, but none of its working."""

    ranking: tuple[str, ...] = ()  # the models that were feasible, best first

    @property
    def fallbacks(self) -> list[str]:
        return [model for model in self.ranking if model != self.model]

    def decision(self, metadata: dict[str, Any] | None = None) -> Decision:
        decision = super().decision(metadata)
        return decision if self.repeat else replace(decision, shard=None, seq=None)


def refused(request_id: str, reason: str) -> Uncertified:
    return Uncertified(
        request_id=request_id,
        model=None,
        refusal={"*": reason},
        propensity=1.0,
        utility=0.0,
        components={},
        rsi=0.0,
        band="A0",
        e_out=0.0,
        e_in=0.0,
        shadow_prices={},
        boundary=Boundary(gap=0.0, entropy=0.0, uncertainty=0.0, risk=0.0, threshold=0.0, is_boundary=False),
        trust_region=TrustRegion(),
        estimate=None,
        candidates=Candidates(**dict.fromkeys(Candidates.__struct_fields__, ()) | {"excluded": {}}),  # type: ignore[arg-type]
        weights=Weights(per_usd=0.0, per_s=0.0, distance=0.0, coherence=0.0, signals=0.0),
        constraints=Constraints(),
        rule="refuse",
        draw=0.0,
        floor=0.0,
        input_tokens=0,
        task=None,
        offset=None,
        manifest="",
        state_version=0,
    )


def repeated(state: ShardState, place: int) -> Uncertified:
    """The first choice for the request at this place in the window, and where its full certificate is."""
    window, roster = state.windows.requests, state.learning.trends.roster
    row, answer = window.rows[place], refused(window.ids[place], "repeat of a refused request")
    answer.repeat, answer.shard, answer.seq, answer.ts = True, state.shard, window.seqs[place], window.times[place]
    answer.constraints = Constraints(tenant=window.tenants[place])
    if row["model"] >= 0:
        answer.model, answer.refusal, answer.rule = roster[row["model"]], None, "argmax"
        answer.propensity, answer.input_tokens = float(row["propensity"]), math.ceil(row["input_tokens"])
        answer.estimate = None if math.isnan(row["estimate"][0]) else Estimate(*row["estimate"].tolist())
        answer.ranking = tuple(roster[model] for model in row["ranking"].tolist() if model >= 0)
    if (cascade := state.windows.cascades.rows.get(answer.request_id)) is not None:
        answer.max_calls = cascade.max_calls
    return answer
