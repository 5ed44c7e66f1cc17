"""What an answer shows of itself, with no judge. The gateway, the plug-in, `fit` and library users all call this.

messages                  an answer from any of the three APIs, as an assistant's message in OpenAI's form
question                  what a request asked for: its words, its tools and its schema
terms                     the named numbers that a signal carries, from `wording` and `calls`
conformance               whether JSON fits its schema
agreement, conclusions    whether two answers say the same
"""

from signalbox.answers.agreement import agree, groups_of
from signalbox.answers.messages import message_in
from signalbox.answers.question import Question
from signalbox.answers.terms import terms_in, terms_of

__all__ = ["Question", "agree", "groups_of", "message_in", "terms_in", "terms_of"]
