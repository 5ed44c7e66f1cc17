"""Wide tables, which have a column for each model. The work is to tell those from the other columns of numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from signalbox.history.columns import OUTCOME_FIELDS, Record, field_named, is_ignored, plain
from signalbox.history.layout import Layout, is_blank
from signalbox.history.names import is_one_of
from signalbox.history.outcomes import OutcomeReader
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_MODELS

ColumnsByModel = dict[str, dict[str, str]]

MAX_NAME_LENGTH = 300

# Both patterns are for plain names. A name that fits neither is put to the user, so neither has to be complete.
_LIKE_A_MODEL = re.compile(
    r"gpt|claude|sonnet|haiku|opus|gemini|gemma|llama|[a-z]+tral|qwen|deepseek|grok|kimi|command_[ar]|nova|titan|jamba"
    r"|minimax|moonshot|doubao|sonar|granite|cohere|nemotron|qwq|openai|anthropic|vicuna|falcon|wizard|zephyr|dbrx"
    r"|(^|_)(phi|glm|yi|o\d|\d+b|model|llm|small|medium|large|big|mini|nano|flash|pro|cheap|strong|weak|frontier)(_|$)"
    r"|^[a-m]$|^m_?\d+$"
)
_NOT_A_MODEL = re.compile(
    r"|unnamed_\d+|index|index_level_\d+|ts|timestamp|(is|has|n|num|metadata)_.+|.+_(id|at|index|idx|count|length|version)"
    r"|(.+_)?(temperature|top_p|top_k|seed|response|answer|output|total_tokens|penalty|confidence)"
    r"|reviewed|verified|approved|flagged|difficulty|weight|label|target|split|fold|trial|run|epoch|repeat|year"
    r"|oracle.*|best|best_model|mean|average|avg|total"
)
_HOLDERS = re.compile(r"outcomes|results|models|metrics|usage|.*_details")
_BOUNDARY = re.compile(r"[\s_.:/(-]+")


class WideTable:
    def __init__(self, layout: Layout, outcomes: OutcomeReader) -> None:
        self._layout, self._outcomes = layout, outcomes
        self._spellings: dict[str, str] = {}  # of the models, by lower-case name
        self._measured: set[str] = set()  # Only a model has a cost or a latency beside its score.
        self._scored: set[str] = set()
        self._faults: dict[str, str] = {}  # the first in each column, which matters only if it is a model's
        self.fields: set[str] = set()

    def columns_by_model(self, columns: Sequence[str]) -> ColumnsByModel:
        models: ColumnsByModel = defaultdict(dict)
        for column in columns:
            if len(column) > MAX_NAME_LENGTH or not (meaning := self._meaning(column)):
                continue
            name, field = meaning
            if self._is_declared(name) or not (_NOT_A_MODEL.fullmatch(plain(name)) or is_ignored(name, self._layout)):
                model = self._spellings.setdefault(name.casefold(), name)
                if (other := models[model].setdefault(field, column)) != column:
                    raise InvalidInput(f"both {other!r} and {column!r} may be the `{field}` of {model!r}: --ignore one")
                self.fields.add(field)
        self._measured |= {model for model, fields in models.items() if len(fields) > 1}
        if len(models) > 4 * MAX_MODELS:
            raise InvalidInput(f"{len(models):,} columns may be models, and a manifest holds {MAX_MODELS} at most")
        return models

    def read(self, line: int, record: Record, models: ColumnsByModel) -> Record:
        outcomes = {}
        for model, columns in models.items():
            try:
                if outcome := self._outcomes.read(record, columns):
                    outcomes[model] = outcome
                    self._scored.add(model)
            except InvalidInput as error:
                self._faults.setdefault(model, f"line {line}: {error}")
                # A column of words is a note, and is passed over. One of numbers with a word among them is a mistake.
                cell = record.get(columns.get("quality", ""))
                if len(columns) > 1 or (not is_blank(cell) and re.fullmatch(r"[\d\s.,/%+-]+", str(cell))):
                    self._scored.add(model)
        return outcomes

    def not_models(self, warn: Callable[[str], None]) -> set[str]:
        """The names that were read and turn out to be no models'. Call it after the last row."""
        declared = set(filter(self._is_declared, self._scored))
        likely = {name for name in self._scored if name in self._measured or _LIKE_A_MODEL.search(plain(name))}
        models = declared or likely or self._scored
        others = sorted(self._scored - models)
        if others and not declared:
            raise InvalidInput(
                f"is the column {others[0]!r} a model's? If not, pass --ignore {others[0]!r}; "
                "if so, name each model with --model, or give a manifest"
            )
        if faulty := models & self._faults.keys():
            raise InvalidInput(self._faults[min(faulty)])
        if others:
            warn(f"passed over, as they are not among the models that were named: {', '.join(others)}")
        return set(others)

    def _is_declared(self, name: str) -> bool:
        return is_one_of(name, self._layout.models)

    def _meaning(self, column: str) -> tuple[str, str] | None:
        """The model and the measure, from such as `MODEL`, `MODEL|total_cost`, `scores|MODEL` or `MODEL_cost`."""
        if is_ignored(column, self._layout):
            return None
        if self._is_declared(column):
            return column.strip(), "quality"
        if field_named(column, self._layout):
            return None
        if "|" in column:
            steps = [step.strip() for step in column.split("|") if not _HOLDERS.fullmatch(plain(step))]
            splits = [(steps[0], "_".join(steps[1:])), (steps[-1], "_".join(steps[:-1]))] if steps else []
        else:
            name = re.sub(r"^(outcomes|results)\.", "", column.strip())
            gaps = list(_BOUNDARY.finditer(name))
            splits = [(name[: gap.start()], name[gap.end() :]) for gap in gaps]
            splits += [(name[gap.end() :], name[: gap.start()]) for gap in reversed(gaps)]
        for model, measure in splits:
            if (field := field_named(measure, self._layout)) in OUTCOME_FIELDS:
                return model, field
        return None if "|" in column else (column.strip(), "quality")
