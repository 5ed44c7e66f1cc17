"""Seeded texts of the kinds that programs write."""

import base64
import json
import string
from collections.abc import Callable
from random import Random
from uuid import UUID

WORDS = """id name status created_at user email total price quantity items order city country active pending error
request timeout value type score label path title description count latitude longitude Alice Berlin Okafor warehouse
customerId unitPrice isEnabled shipped refund invoice region sku""".split()  # noqa: SIM905
FIELDS: list[Callable[[Random], object]] = [
    lambda random: random.randrange(10),
    lambda random: random.randrange(1000),
    lambda random: random.randrange(10**10),
    lambda random: round(random.uniform(0, 100), 2),
    lambda random: round(random.gauss(0, 1), 6),
    lambda random: random.random(),
    lambda random: f"20{random.randrange(10, 30)}-{random.randrange(1, 13):02}-{random.randrange(1, 29):02}",
    lambda random: random.choice(WORDS),
    lambda random: " ".join(random.choices(WORDS, k=3)),
    lambda random: f"{random.choice(WORDS)}_{random.randrange(5000)}@example.com",
    lambda random: random.choice([True, False, None]),
    lambda random: str(UUID(int=random.getrandbits(128))),
]
NUMERIC_FIELDS = FIELDS[:7]


def _rows(random: Random, fields: list[Callable[[Random], object]], count: int) -> list[list[object]]:
    columns = random.choices(fields, k=random.randrange(2, 8))
    return [[column(random) for column in columns] for _ in range(count)]


def _csv(random: Random, size: int) -> str:
    comma, end = random.choice([",", ",", ",", ";", "\t", ", ", " | ", " "]), random.choice(["\n", "\n", "\r\n"])
    rows = _rows(random, random.choice([FIELDS, NUMERIC_FIELDS]), size // 4)
    return end.join(comma.join(map(str, row)) for row in rows)


def _json(random: Random, size: int) -> str:
    rows, keys = _rows(random, FIELDS, size // 8), random.sample([*WORDS, *"abkvxy"], 8)
    records = rows if random.random() < 0.15 else [dict(zip(keys, row, strict=False)) for row in rows]
    text = json.dumps(records, **random.choice([{}, {"indent": 2}, {"indent": 4}, {"separators": (",", ":")}]))
    return json.dumps(text) if random.random() < 0.1 else text


def _base64(random: Random, size: int) -> str:
    data = random.choice([random.randbytes(size), " ".join(random.choices(WORDS, k=size // 4)).encode()])
    return random.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])(data).decode()


def _hex(random: Random, size: int) -> str:
    text = random.choice([random.randbytes(size).hex(), random.randbytes(size).hex(" ")])
    return random.choice([text, text.upper()])


def _uuids(random: Random, size: int) -> str:
    return random.choice(["\n", ", ", " "]).join(str(UUID(int=random.getrandbits(128))) for _ in range(size // 30))


def _logs(random: Random, size: int) -> str:
    lines = []
    for row in _rows(random, FIELDS, size // 40):
        time = ":".join(f"{random.randrange(60):02}" for _ in range(3))
        address = ".".join(str(random.randrange(256)) for _ in range(4))
        level, path = random.choice(["INFO", "WARN", "ERROR"]), "/".join(random.choices(WORDS, k=2))
        details = " ".join(f"{key}={value}" for key, value in zip(WORDS, row, strict=False))
        lines.append(f"2025-03-14T{time}Z [{level}] {address} GET /{path} {details}")
    return "\n".join(lines)


def _emoji(random: Random, size: int) -> str:
    first, last = random.choice([(0x1F600, 0x1F650), (0x1F300, 0x1F600), (0x2600, 0x27C0), (0x2190, 0x2300)])
    gap = random.choice(["", " ", " status "])
    return gap.join(chr(random.randrange(first, last)) for _ in range(size))


def _letters(random: Random, size: int) -> str:
    alphabets = [string.ascii_lowercase, string.ascii_letters, string.ascii_uppercase, "ACGT", string.punctuation]
    return "".join(random.choices(random.choice([*alphabets, string.printable]), k=size))


def _runs(random: Random, size: int) -> str:
    fill, longest = random.choice([" ", " ", "\n", "\t", "-", "=", "x", "a", ".", "*"]), random.choice([12, 80, 900])
    return "".join(f"{random.choice(WORDS)}{fill * random.randrange(2, longest)}\n" for _ in range(size // 6))


KINDS = {
    "CSV": _csv,
    "JSON": _json,
    "base64": _base64,
    "hex": _hex,
    "UUIDs": _uuids,
    "logs": _logs,
    "emoji and symbols": _emoji,
    "random characters": _letters,
    "runs of one character": _runs,
}


def generated(kind: str, seed: int, size: int) -> str:
    return KINDS[kind](Random(f"{kind} {seed}"), size)[:size]
