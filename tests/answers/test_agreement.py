# ruff: noqa: RUF001
import pytest

from signalbox.grading import agree, groups_of, message_in


def said(text):
    return {"role": "assistant", "content": text}


def called(*calls, text=None):
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    return said(text) | {"tool_calls": [{"id": repr(f), "type": "function", "function": f} for f in functions]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Positive", "positive."),
        ("**No.**", "no"),
        ("東京。", "東京"),
        ("caf\u00e9", "cafe\u0301"),
        ('{"a": 1, "b": [true]}', '{\n "b": [true],\n "a": 1\n}'),
        ('```json\n{"a":1}\n```', '```json\n{"a": 1}\n```'),
        ("Six sevens make 42. The answer is 42.", "7 x 6 = 42\n\n**Final answer:** $\\boxed{42}$"),
        ("It must be the second, so the answer is (B).", "Answer: B"),
        ("Seis por siete. La respuesta es 42.", "Multiplicamos.\nRespuesta: 42"),
        ("On multiplie. La réponse est 42.", "Six fois sept.\nRéponse : 42"),
        ("Sechs mal sieben. Die Antwort lautet 42.", "Antwort: 42"),
        ("Шесть на семь. Ответ: 42", "Умножаем.\nОтвет: 42."),
        ("六乘七，所以答案是42。", "答案：42"),
        ("六かける七。答えは42です。", "答え：42"),
        ("Two lines of prose.  \r\nAnd more.", "Two lines of prose.\nAnd more.\n"),
    ],
)  # fmt: skip
def test_a_difference_of_form_alone_costs_no_second_grade(one, other):
    assert agree(said(one), said(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1.5", "15"),
        ("-3", "3"),
        ("10²", "102"),
        ("5!", "5"),
        ("5 mW", "5 MW"),
        ("Co", "CO"),
        ("HELLO", "hello"),
        ("C", "C#"),
        ("papa", "papá"),
        ("", "0"),
        ('{"a": 1}', '{"a": true}'),
        ('{"a": 1}', '{"a": "1"}'),
        ('{"a": 0.12345678901234567890}', '{"a": 0.12345678901234567891}'),
        ("[1, 2]", "[2, 1]"),
        ("{}", "[]"),
        ('{"a": 1}', '```json\n{"a": 1}\n```'),
        ('{"a": 1, "b": 2', '{"b": 2, "a": 1'),
        ("if a:\n    b()\nc()", "if a:\n    b()\n    c()"),
        ("The answer is 4.", "I doubt that the answer is 4."),
        ("The answer is 4.", "The answer is not 4."),
        ("The answer is 4.", "The answer is 4 or 5."),
        ("The answer is 4.", "The answer is 4. No, the answer is 5."),
        ("The answer is 4.", "The answer is 4.\nBut that cannot be right."),
        ("1. Answer: 3\n2. Answer: 4", "1. Answer: 9\n2. Answer: 4"),
        ("x = \\boxed{3}\n\\boxed{4}", "x = \\boxed{9}\n\\boxed{4}"),
        ("The answer is 4.", "4"),
        ("答案是42。", "答案不是42。"),
        ("```\nprint(6 * 7)\n```\nResult: 42", "```\nprint(6 * 9)\n```\nResult: 42"),
        ("Take two tablets a day. I hope that this helps!", "Take ten tablets a day. I hope that this helps!"),
    ],
)
def test_answers_that_may_deserve_different_grades_never_agree(one, other):
    assert not agree(said(one), said(other))


def test_tool_calls_agree_by_their_names_and_arguments_alone():
    first = called(("add", '{"a": 1, "b": "é"}'), text="Let me add them.")
    assert agree(first, called(("add", '{"b":"\\u00e9","a":1}')))
    for other in ("sum", '{"a": 1, "b": "é"}'), ("add", '{"a": 1.0, "b": "é"}'), ("add", '{"a": 1, "b": "É"}'):
        assert not agree(first, called(other))
    assert not agree(called(("save", "{}"), ("quit", "{}")), called(("quit", "{}"), ("save", "{}")))
    assert not agree(called(("pay", "{}")), called(("pay", "{}"), ("pay", "{}")))


def test_a_refusal_or_a_picture_is_not_taken_for_an_empty_answer():
    picture = said([{"type": "image_url", "image_url": {"url": "a"}}])
    answers = {"empty": said(None), "refusal": said(None) | {"refusal": "No."}, "picture": picture, "blank": said(" ")}
    assert groups_of(answers) == [["empty", "blank"], ["refusal"], ["picture"]]


@pytest.mark.parametrize(
    "content",
    [7, {"a": 1}, [None], "[" * 100_000, "\ud800", "1" * 10_000, "Answer:" * 50_000],
    ids=lambda c: ascii(c)[:12],
)
def test_a_malformed_answer_raises_nothing(content):
    for message in said(content), {"tool_calls": [content]}, called(("f", content)):
        assert agree(message, message)
        assert not agree(message, said("Yes"))


def test_one_answer_agrees_with_itself_in_all_three_apis():
    call = {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1}'}
    text = {"type": "message", "content": [{"type": "output_text", "text": "Paris"}]}
    use = {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 1}}
    assert agree(message_in({"output": [{"type": "reasoning"}, text]}), said("Paris"))
    assert agree(message_in({"output": [call]}), message_in({"content": [use]}))
    assert agree(message_in({"content": [use]}), message_in({"choices": [{"message": called(("add", '{"a":1}'))}]}))
    assert message_in({"choices": []}) is None


@pytest.mark.parametrize(
    "text",
    [
        "Sieben mal sechs. Also ist die Antwort 42.",
        "Daher lautet die Antwort: 42",
        "Donc la réponse est 42.",
        "Por lo tanto la respuesta es 42.",
        "Então a resposta é 42.",
        "Quindi la risposta è 42.",
        "إذن الإجابة هي 42",
        "इसलिए उत्तर 42 है।",
        "よって答えは42です。",
    ],
)
def test_a_conclusion_that_opens_with_its_languages_word_for_so_is_found(text):
    assert agree({"content": text}, {"content": "So the answer is 42."})
    assert not agree({"content": text}, {"content": "So the answer is 41."})
