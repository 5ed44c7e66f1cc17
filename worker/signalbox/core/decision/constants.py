"""The tuned numbers behind the rules that a verifier derives again. Anchors log them, so they may change."""

from signalbox.core.baseline.chances import BASELINE_CONSTANTS
from signalbox_schemas.records import Constants

CONSTANTS = Constants(
    optimism=0.6,  # How many doubts a model is given the benefit of. More explores more.
    temperature=0.2,  # Higher spreads the choice over more of the models that might be best.
    floor_gap=0.05,  # A model this far behind gets half as much of the floor.
    answer_tokens=1024,  # The room left in the window for an answer, if the request does not say how long it may be.
    answer_share=0.125,  # In a small window that room is at most this share, or no prompt would fit.
    max_reasons=4,  # Of those that a request can multiply, so that no certificate outgrows a Kafka message.
    baseline=BASELINE_CONSTANTS,
)
