import base64
import zlib

import pytest

from signalbox.core.features import media, pdf

PAGE = b"<< /Type /Page /Parent 2 0 R >>\n"


def pdf_of(pages, *, is_packed=False, padding=2000):
    objects = b"<< /Type /Pages >>\n" + PAGE * pages
    if is_packed:
        objects = b"<< /Type /ObjStm /Filter /FlateDecode >>\nstream\n" + zlib.compress(objects) + b"\nendstream\n"
    return b"%PDF-1.5\n" + objects + b" " * padding


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_long_pdf_counts_by_its_pages_however_it_is_sent(is_packed):
    data = pdf_of(100, is_packed=is_packed)
    forms = {"data": encoded(data)}, {"bytes": data}, {"file_data": f"data:application/pdf;base64,{encoded(data)}"}
    assert {media.tokens("pdf", form) for form in forms} == {(100_000, 150_000)}


@pytest.mark.parametrize("data", [encoded(pdf_of(1, padding=10**6)), "QUJD" * 250_000, "é", 7, None], ids=type)
def test_a_large_pdf_of_few_pages_or_one_that_cannot_be_read_counts_as_a_short_one(data):
    assert media.tokens("pdf", {"data": data}) == media.TOKENS["pdf"]


def test_a_small_pdf_cannot_unpack_into_a_huge_one():
    data = pdf_of(10**6, is_packed=True)
    assert 0 < pdf.pages_in(data) * len(PAGE) <= pdf.MAX_UNPACKED_PER_BYTE * len(data)


def test_a_recording_counts_by_its_size_and_far_below_its_base64():
    assert media.tokens("audio", {"input_audio": {"data": "QUJD" * 10**6}}) == (6000, 12_000)
    assert media.tokens("audio", {"data": "QUJD"}) == media.TOKENS["audio"]
