"""Samples of text, from Debian's packages, Python's own source and seeded generators."""

import gettext
import re
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from scripts.tokens.generated import KINDS, generated

SIZE = 4000
"""Characters in a sample."""
PROSE, CHINESE, REPEATED = "English prose", "Chinese", ", one piece repeated"
PIECES = {
    PROSE: r"(?<=[.\n][ \n])[A-Z][A-Za-z ,']{20,200}[.?!] ",
    "code": r"(?m)^.*[a-z]{2}.{12,150}\n",
    "JSON": r"\{[^{}]{15,200}\},?",
    "CSV": r"(?m)(?<=\n).{3,200}\n",
    "base64": r"[\w+/-]{24,64}",
    CHINESE: r"[\u4e00-\u9fff\uff0c\u3001]{8,80}\u3002",
}
"""A sentence, a line or a record of each kind."""
SHARE = Path("/usr/share")
FORTUNES = "science politics work wisdom law literature humorists education people art food medicine sports computers"
LICENCES = "GPL-3 Apache-2.0 GFDL-1.3 Artistic MPL-2.0 CC0-1.0"
LATIN = "cs da de es eu fi fr hr hu id it lt nl pl pt ro sv tr vi"
OTHER_SCRIPTS = "ar be bg bn el fa gu he hi hy ja ka kk kn ko ml mr or pa ru ta te th uk"


class Sample(NamedTuple):
    kind: str
    text: str
    is_held_out: bool


def samples() -> list[Sample]:
    """Sources that come as many files are split by file. A language is split into its first and second half."""
    python, fortunes = Path(sysconfig.get_path("stdlib")), SHARE / "games/fortunes"
    prose = [fortunes / name for name in FORTUNES.split()] + [
        SHARE / "common-licenses" / name for name in LICENCES.split()
    ]
    code = [*python.glob("*.py"), *Path("/usr/include").glob("*.h"), *SHARE.glob("perl/*/*.pm")]
    found = [
        *_by_file(PROSE, map(_paragraphs, prose), most=20),
        *_by_file("code", map(_text, sorted([*code, *SHARE.rglob("*.js")])), most=1),
        *_by_file("JSON", map(_text, sorted(SHARE.rglob("*.json"))[:200]), most=1),
    ]
    chinese = [fortunes / "chinese", fortunes / "tang300", *sorted(SHARE.glob("vim/*/tutor/tutor.zh_*.utf-8"))]
    for text in [*map(_paragraphs, chinese), _messages("zh_CN"), _messages("zh_TW")]:
        found += _by_half(CHINESE, text)
    for kind, languages in ("other Latin scripts", LATIN), ("other scripts", OTHER_SCRIPTS):
        for language in languages.split():
            found += _by_half(kind, _messages(language))
            for tutor in SHARE.glob(f"vim/*/tutor/tutor.{language}.utf-8"):
                found += _by_half(kind, _paragraphs(tutor))
    for kind in KINDS:
        count = 400 if kind in ("CSV", "JSON") else 120
        found += [Sample(kind, generated(kind, seed, SIZE), is_held_out=seed % 2 == 1) for seed in range(count)]
    return found + [each for sample in found if sample.kind in PIECES for each in _repeated(sample)]


def _text(path: Path) -> str:
    return path.read_text(errors="ignore") if path.is_file() else ""


def _paragraphs(path: Path) -> str:
    """Running text, without the colours, rules and hard line breaks of a terminal."""
    text = re.sub(r"\x1b\[[\d;]*m|.\x08|[~*=\u2500-\u257f-]{3,}", "", _text(path))
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in re.split(r"\n%?\n", text))


def _messages(language: str) -> str:
    """The sentences in GLib's translation."""
    catalog = gettext.translation("glib20", SHARE / "locale", [language])._catalog
    return " ".join(text for key, text in catalog.items() if key and len(key) > 20).replace("%s", "")


def _cut(text: str, most: int) -> list[str]:
    pieces = [text[start : start + SIZE] for start in range(0, len(text) - SIZE + 1, SIZE)]
    return Random(0).sample(pieces, min(most, len(pieces)))


def _by_file(kind: str, texts: Iterable[str], most: int) -> Iterator[Sample]:
    for place, text in enumerate(texts):
        yield from (Sample(kind, piece, is_held_out=place % 2 == 1) for piece in _cut(text, most))


def _by_half(kind: str, text: str) -> Iterator[Sample]:
    return _by_file(kind, [text[: len(text) // 2], text[len(text) // 2 :]], most=20 if kind == CHINESE else 3)


def _repeated(sample: Sample) -> Iterator[Sample]:
    """One piece over and over, where no error is averaged away."""
    pieces = re.findall(PIECES[sample.kind], sample.text)
    most = 12 if sample.kind in (PROSE, CHINESE) else 2
    for piece in Random(0).sample(pieces, min(most, len(pieces))):
        yield Sample(sample.kind + REPEATED, piece * (SIZE // 4 // len(piece) + 1), sample.is_held_out)
