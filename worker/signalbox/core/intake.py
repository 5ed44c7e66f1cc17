"""Reading a signal: which request it is about, what it costs, what it teaches, and its records. Nothing is changed."""

from msgspec import Struct
from msgspec.structs import replace

from signalbox.core.budget.ledger import Ledger, Posting
from signalbox.core.learning import answer_lens, lenses
from signalbox.core.learning.feedback import feedback_of
from signalbox.core.learning.learner import Learner
from signalbox.core.memory import Memory
from signalbox_schemas.answer_terms import AnswerTerms
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import NO_MODEL, Signal
from signalbox_schemas.records import Contrast, Fate, Observation
from signalbox_state.learning import Feedback
from signalbox_state.shard import ShardState
from signalbox_state.window import Decided


class Heard(Struct, gc=False):
    observation: Observation
    contrast: Contrast | None
    request: Decided | None
    posting: Posting | None  # None for an operator's notice, which is about no call
    feedback: list[Feedback]


class Intake:
    def __init__(self, state: ShardState, memory: Memory, ledger: Ledger, learner: Learner) -> None:
        self._state, self._memory, self._ledger, self._learner = state, memory, ledger, learner

    def checked(self, signal: Signal) -> Signal:
        """With its model's own name in place of an alias. It raises unless the manifest knows all that it names.

        A retired model is still known.
        """
        manifest = self._state.manifest
        if signal.model in manifest.models:
            pass
        elif signal.model in manifest.by_alias:
            signal = replace(signal, model=manifest.by_alias[signal.model])
        elif signal.model not in self._state.learning.trends.roster and not (
            signal.model == NO_MODEL and signal.notice
        ):
            raise InvalidInput(f"signal {signal.id!r} names a model that the manifest does not: {signal.model!r}")
        if signal.lens is not None:
            lenses.check(signal, manifest.all_lenses.get(signal.lens))
        return signal

    def read(self, signal: Signal, offset: int | None, now: float) -> Heard:
        signal, ts, state = self.checked(signal), signal.ts or 0.0, self._state
        request = None if signal.request_id is None else self._memory.decided(signal.request_id)
        fate: Fate
        if request is None:
            fate = "model" if signal.request_id is None else "unmatched"
        else:
            fate = "matched" if now - request.ts <= state.manifest.windows.feedback_s else "late"
        contrast = None
        if signal.lens is not None:
            lens = state.manifest.all_lenses[signal.lens]
            terms = {term: float(value) for term, value in (signal.terms or {}).items()}
            contrast = lenses.contrast_of(signal, signal.lens, lens.digest, lens, terms)
        elif signal.answer_terms is not None and signal.model in state.manifest.models:
            contrast = self._appraised(signal, signal.answer_terms, request)
        if signal.notice == "lift":
            return Heard(Observation(signal=signal, fate=fate, offset=offset, ts=ts), contrast, request, None, [])

        posting = self._ledger.posting_for(signal, request, now)
        roster = state.learning.trends.roster
        # A caller that used no model frees the reservation of the one that was chosen.
        model = roster.index(signal.model) if signal.model in roster else max(request.model if request else 0, 0)
        place = request.place if request is not None and fate == "matched" else -1
        feedback = feedback_of(signal, posting, model, place, self._ledger.prices)
        if contrast is not None and signal.lens is not None:
            feedback[0].u, feedback[0].weight = contrast.u, contrast.weight
        observation = Observation(signal=signal, fate=fate, offset=offset, charge=posting.charge, ts=ts)
        return Heard(observation, contrast, request, posting, feedback)

    def _appraised(self, signal: Signal, terms: AnswerTerms, request: Decided | None) -> Contrast:
        model = self._state.manifest.places[signal.model]
        tilt = 0.0 if request is None else self._learner.tilts(request.place)[model]
        lens, read = self._learner.answer_lens.applied(model, terms, tilt)
        return lenses.contrast_of(signal, answer_lens.NAME, answer_lens.DIGEST, lens, read)
