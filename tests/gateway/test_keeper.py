"""The keeper, and what becomes of requests and bills when it or the gateway is killed."""

import asyncio
import errno
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Timer

import openai
import pytest

from scripts.harness import eventually
from signalbox.audit import Writer
from signalbox.core.features.reading import Reading
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.deciding.journal import restore
from signalbox.gateway.deciding.keeper import HOLD_S, Keeper
from signalbox.gateway.deciding.keeper_process import Channel
from signalbox.gateway.deciding.orders import Close, Report, Review, line_of
from signalbox_schemas.events import Request, Signal
from signalbox_schemas.manifest import Manifest
from tests.gateway import provider as up
from tests.gateway.running import MANIFEST, has_ended
from tests.gateway.test_data import PARSED, assert_log_and_state_agree, certified


def request(number, **fields):
    return line_of(Request(id=f"r{number}", prompt="", reading=Reading("Hello", 2.0, 2.0), **fields))


def outcome(number, status="ok", *, is_awaited=False, **fields):
    signal = Signal(id=f"s{number}{status}", request_id=f"r{number}", model="small", status=status, **fields)
    return line_of(Report(signal=signal, is_awaited=is_awaited))


def held_until(released):
    async def behave(call):
        await asyncio.to_thread(eventually, lambda: released)
        return await up.answers(call)

    return behave


def test_what_comes_together_is_one_batch(tmp_path):
    reply = Keeper(Folder(tmp_path, PARSED)).carry_out([*map(request, range(20)), line_of(Close())])
    assert [reply.results[number].decision.request_id for number in range(20)] == certified(tmp_path)
    assert restore(tmp_path / "journal").position.number == 2  # The first entry is the start's.


def test_an_order_that_is_refused_leaves_each_other_order_its_own_result(tmp_path):
    unknown = line_of(Report(signal=Signal(id="s", model="absent", status="ok")))
    orders = [request(0), request(1, tenant="x" * 300), unknown, line_of(Review()), request(2), line_of(Close())]
    results = Keeper(Folder(tmp_path, PARSED)).carry_out(orders).results
    first, too_long, refused, review, last = map(results.get, range(5))
    assert [first.decision.request_id, last.decision.request_id] == ["r0", "r2"]
    assert review.standing.records == last.decision.seq
    assert ("tenant" in too_long.refusal, "absent" in refused.refusal) == (True, True)


def test_a_routine_signal_waits_for_the_requests_and_has_no_result_until_it_is_written(tmp_path):
    keeper = Keeper(Folder(tmp_path, PARSED))
    assert list(keeper.carry_out([request(0), outcome(0), request(1), outcome(1)]).results) == [0, 2]
    assert 0 <= keeper.idle_s <= HOLD_S
    assert (list(keeper.catch_up().results), keeper.idle_s) == ([1, 3], None)


@pytest.mark.parametrize("later", [outcome(1, "error"), outcome(1, is_awaited=True), line_of(Review())])
def test_no_other_signal_and_no_review_overtakes_one_that_waits(tmp_path, later):
    keeper = Keeper(Folder(tmp_path, PARSED))
    keeper.carry_out([request(0), request(1), outcome(0)])
    assert list(keeper.carry_out([later]).results) == [2, 3]


def test_a_bill_under_a_cap_is_counted_before_the_next_request(tmp_path):
    keeper = Keeper(Folder(tmp_path, Manifest.parse("budget.cap_usd = 1.0\n" + MANIFEST)))
    results = keeper.carry_out([request(0), outcome(0, cost_usd=2.0), request(1)]).results
    assert [results[0].decision.model, results[2].decision.model] == ["small", None]


def test_a_success_that_may_end_an_outage_does_not_wait(tmp_path):
    keeper = Keeper(Folder(tmp_path, PARSED))
    keeper.carry_out([request(0), request(1), outcome(0, "rate_limited", retry_after_s=60.0)])
    assert list(keeper.carry_out([outcome(1)]).results) == [3]


def test_a_full_disk_is_told_to_the_gateway_and_loses_nothing(cli, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    keeper = Keeper(Folder(tmp_path / "data", PARSED))
    with monkeypatch.context() as patch:
        patch.setattr("signalbox.gateway.deciding.journal.write_at", full)
        assert "No space left" in keeper.carry_out([request(0)]).trouble
    assert keeper.catch_up().trouble is None
    assert certified(tmp_path / "data") == ["r0"]
    assert_log_and_state_agree(cli, Folder(tmp_path / "data", PARSED), tmp_path / "data")


def test_a_line_that_comes_in_pieces_is_read_whole_and_a_torn_last_one_is_dropped():
    ours, theirs = socket.socketpair()
    with theirs:
        channel = Channel(theirs)
        with ours:
            ours.sendall(b"fir")
            assert channel.receive(0) == []
            ours.sendall(b"st\nsecond\nto")
        assert channel.receive() == [b"first", b"second"]
        with pytest.raises(EOFError):
            channel.receive()


def test_an_answer_does_not_wait_for_the_keeper_and_its_bill_outlives_a_killed_gateway(serve, provider, cli):
    gateway, released = serve(), []
    provider.will(held_until(released))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(gateway.ask)
        eventually(lambda: provider.calls)
        os.kill(gateway.keeper, signal.SIGSTOP)
        try:
            released.append(True)
            assert asking.result().text == up.TEXT
            gateway.process.kill()
            gateway.process.wait()
        finally:
            with suppress(ProcessLookupError):  # The kernel wakes it too, once its parent has gone.
                os.kill(gateway.keeper, signal.SIGCONT)
    eventually(lambda: has_ended(gateway.keeper))
    assert [each.output_tokens for each in gateway.signals()] == [50]
    assert cli("audit", "verify", gateway.data)[0] == 0


def test_the_next_gateway_waits_for_the_keeper_of_a_killed_one_to_let_go_of_the_log(serve):
    gateway = serve()
    gateway.kill()
    finishing = Writer(gateway.data)
    Timer(3, finishing.close).start()
    gateway.start()
    assert gateway.ask().text == up.TEXT


def test_a_killed_keeper_is_replaced_and_the_open_request_is_billed_once(serve, provider, cli):
    gateway, released = serve(), []
    provider.will(held_until(released))
    first = gateway.keeper
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(gateway.ask)
        eventually(lambda: provider.calls)
        os.kill(first, signal.SIGSTOP)
        released.append(True)
        answered, undecided = asking.result(), pool.submit(gateway.ask)
        os.kill(first, signal.SIGKILL)
        with pytest.raises(openai.InternalServerError, match="being restarted"):
            undecided.result()
    eventually(lambda: gateway.http.get("/readyz").status_code == 200)
    assert (gateway.keeper != first, gateway.ask().text) == (True, up.TEXT)
    assert [each.output_tokens for each in gateway.signals(answered.request_id)] == [50]
    assert cli("audit", "verify", gateway.data)[0] == 0


def test_a_signal_to_every_process_still_lets_open_requests_finish_and_be_billed(serve, provider):
    gateway, released = serve(), []
    provider.will(held_until(released))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(gateway.ask)
        eventually(lambda: provider.calls)
        for pid in gateway.keeper, gateway.process.pid:
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: gateway.process.events("draining"))
        released.append(True)
        assert asking.result().text == up.TEXT
    assert (gateway.process.wait(60), has_ended(gateway.keeper)) == (0, True)
    assert [each.output_tokens for each in gateway.signals()] == [50]
