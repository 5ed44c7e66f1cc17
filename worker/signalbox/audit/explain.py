"""Records, in words."""

from signalbox_schemas.records import (
    Allowance,
    AuditRecord,
    CascadeStep,
    Certificate,
    Contrast,
    Match,
    Observation,
    Update,
)

HEADER = ("model", "utility", "quality", "cost $", "latency s", "other terms", "chance", "")

_RULES = {
    "argmax": "it had the highest utility of the feasible models",
    "stay": "it answered before in this conversation, and no other model won by the margin",
    "defer": "the call was close, and the manifest defers such requests to it",
    "holdout": "it is the baseline, and the request is in the holdout",
    "shadow": "it is the baseline, which answers everything in shadow mode",
    "allowance": "the chances follow each model's loss against the baseline, plus its cost at the shadow price",
    "cascade": "checking its answer was expected to cost less in full than asking the baseline at once",
}


def in_brief(record: AuditRecord) -> str:
    match record:
        case Certificate():
            detail = f"{record.request_id!r} -> {record.model}, propensity {record.propensity:.3f}, {record.rule}"
        case Observation(signal=signal) if signal.notice:
            detail = f"{signal.id!r}: {signal.notice} notice for {signal.model}"
        case Observation(signal=signal):
            detail = f"{signal.id!r} on {signal.model}, {record.fate}, status {signal.status}, quality {signal.quality}"
        case Match():
            detail = f"{record.request_id!r} met {len(record.signal_ids)} signals that came before it"
        case Contrast():
            detail = f"{record.lens} on {record.model}, RSI {record.rsi:.3f}"
        case CascadeStep():
            detail = f"{record.request_id!r} after {record.model}: {_action(record)}"
        case Update():
            detail = f"version {record.state_version}, from {record.requests} requests and {record.signals} signals"
        case _:
            detail = ""
    return f"{record.ts:.3f} shard {record.shard} record {record.seq} {record.__struct_config__.tag} {detail}".rstrip()


def headline(c: Certificate) -> str:
    if c.model is None:
        wait = "" if c.retry_after_s is None else f" Try again in {c.retry_after_s:.0f} s."
        return f"{c.request_id!r} was refused: no model was feasible.{wait}"
    rivals = c.candidates
    pairs = zip(c.first_utilities, rivals.models, strict=False)
    best = max((utility, model) for utility, model in pairs if model not in rivals.excluded)[1]
    why = _RULES.get(c.rule) or (
        _RULES["argmax"] if best == c.model else f"the router was exploring, though {best} looked best"
    )
    return f"{c.request_id!r} went to {c.model}, with probability {c.propensity:.3g}: {why}."


def candidates(c: Certificate) -> list[tuple[str, ...]]:
    """A row of HEADER for each model, the feasible ones first and best first."""
    rivals, rows = c.candidates, list[tuple[str, ...]]()
    for i in sorted(range(len(rivals.models)), key=lambda i: (rivals.models[i] in rivals.excluded, -rivals.utility[i])):
        model = rivals.models[i]
        main = rivals.quality[i] - c.weights.per_usd * rivals.cost_usd[i] - c.weights.per_s * rivals.latency_s[i]
        note = (
            "chosen"
            if model == c.model
            else f"excluded: {', '.join(rivals.excluded[model])}"
            if model in rivals.excluded
            else ""
        )
        rows.append(
            (
                model, f"{rivals.utility[i]:.3f}", f"{rivals.quality[i]:.3f}", f"{rivals.cost_usd[i]:.6f}",
                f"{rivals.latency_s[i]:.2f}", f"{rivals.utility[i] - main:+.3f}", f"{rivals.probability[i]:.1%}", note,
            )
        )  # fmt: skip
    return rows


def remarks(c: Certificate) -> list[str]:
    rivals, edge = c.candidates, c.boundary
    lines = [f"Utility is quality - {c.weights.per_usd:.4g} x cost - {c.weights.per_s:.4g} x latency + other terms."]
    best = max(
        (u for u, model in zip(rivals.utility, rivals.models, strict=True) if model not in rivals.excluded), default=0.0
    )
    for model, utility in zip(rivals.models, rivals.utility, strict=True):
        if model in rivals.excluded and utility > best:
            reasons = " and ".join(rivals.excluded[model])
            lines.append(f"Lifting {reasons} would have admitted {model}, for {utility - best:+.3f} utility.")
    lines += [
        f"Shadow price of {name}: {price:.4g} utility for each unit relaxed." for name, price in c.shadow_prices.items()
    ]
    if c.baseline is not None:
        lines += _allowance(c, c.baseline)
    if c.is_checked:
        lines.append(f"Its answer was to be checked, with up to {c.max_calls} calls in all.")
    if c.second_chances is not None:
        added = ", ".join(f"{m} {own:.3f}" for m, own in zip(c.candidates.models, c.second_chances, strict=False))
        lines.append(f"The chance to ask again was counted in each model's utility as the first: {added}.")
    if edge.is_boundary:
        lines.append(f"A boundary case: the gap is {edge.gap:.3f}, with an uncertainty of {edge.uncertainty:.3f}.")
    if c.cap_room_usd is not None:
        lines.append(f"${max(c.cap_room_usd, 0):.6f} was left under this shard's share of the cap.")
    if c.tenant_room_usd is not None:
        left = max(c.tenant_room_usd, 0)
        lines.append(f"${left:.6f} was left under its share of the cap of {c.constraints.tenant!r}.")
    lines.append(f"Shard {c.shard}, record {c.seq}, manifest {c.manifest}, state version {c.state_version}.")
    return lines


def appraisal(record: Contrast) -> str:
    """What a lens made of an answer, with the terms that weighed most against it."""
    against = {term: weight * record.terms.get(term, 0.0) for term, weight in record.penalty.items()}
    worst = sorted(against, key=against.__getitem__, reverse=True)[:3]
    reasons = f" Most against it: {', '.join(worst)}." if worst else ""
    return f"The {record.lens} lens gave it an RSI of {record.rsi:.2f}, in band {record.band}.{reasons}"


def weighing(step: CascadeStep) -> str:
    options = [
        f"{'keep' if own.is_held else 'ask'} {own.model} {own.full_cost(step.per_usd, step.per_s):.3f}"
        for own in step.options
    ]
    ruled_out = "".join(f" {model} was ruled out by {reason}." for model, reason in step.excluded.items())
    return f"The step was to {_action(step)}. The full costs were: {', '.join(options) or 'none'}.{ruled_out}"


def _action(step: CascadeStep) -> str:
    return f"ask {step.ask}" if step.ask else f"keep the answer of {step.keep}" if step.keep else "stop with no answer"


def _allowance(c: Certificate, shown: Allowance) -> list[str]:
    pairs = zip(c.candidates.models, shown.loss, strict=False)
    losses = ", ".join(f"{model} {loss:.3f}" for model, loss in pairs if model != shown.model)
    lines = [
        f"The baseline is {shown.model}, so utility only orders the fallbacks. The losses charged are: {losses}.",
        f"The allowance of {shown.max_quality_loss:g} has a shadow price of {shown.shadow_price:.4g} quality a dollar.",
        f"At that price {shown.share:.1%} of requests move, within a reach of {shown.reach:.1%}, "
        f"and the mean loss is bounded at {shown.bound:.4f}.",
    ]
    if shown.is_far:
        lines.append("Traffic had shifted, and this request lay beyond what the fit has seen, so it could not move.")
    if (opening := shown.opening) is not None:
        confirmed = "" if opening.second is None else f", and perhaps {opening.second} to confirm it,"
        lines.append(
            f"Asking {opening.first} first{confirmed} was expected to lose {opening.loss:.4f} "
            f"and to cost ${opening.cost_usd:.6f} over all calls."
        )
    if shown.is_control:
        lines.append(
            "It was drawn as a control, to stay on the baseline while a cheaper model is still being measured."
        )
    if shown.compare:
        lines.append(f"It was also to be put to {', '.join(shown.compare)}, unseen by the caller.")
    return lines if shown.would_choose is None else [*lines, f"Out of shadow mode it would go to {shown.would_choose}."]
