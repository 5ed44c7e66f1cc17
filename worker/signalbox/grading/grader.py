"""A grader: the team's own URL, which is sent one answer at a time and replies with its quality."""

import asyncio
import json
from collections.abc import Sequence

import aiohttp
import msgspec
from yarl import URL

from signalbox.answers.agreement import groups_of
from signalbox.grading.cases import Case, Grades, is_open_to
from signalbox_schemas.limits import Share
from signalbox_schemas.manifest import Manifest, Model
from signalbox_schemas.records import Constraints

TIMEOUT_S = 120.0
"""Long enough for a grader that runs tests or asks a model of its own."""
MAX_OPEN_CALLS = 8
MAX_REPLY_BYTES = 2**20

_NAME = "grader"


class _Reply(msgspec.Struct):
    quality: Share


class _NoGrade(Exception):
    pass


class Grader:
    def __init__(
        self,
        url: URL,
        *,
        proxy: str | None = None,
        key: str | None = None,
        regions: Sequence[str] = (),
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        self._url, self._proxy, self._timeout_s = url, proxy, timeout_s
        self._headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        self._as_model = Model(input_usd_per_mtok=0.0, output_usd_per_mtok=0.0, regions=tuple(regions))
        self._places = asyncio.Semaphore(MAX_OPEN_CALLS)
        self._session: aiohttp.ClientSession | None = None

    def may_see(self, manifest: Manifest, asked: Constraints) -> bool:
        """It is held to a request's region and attributes, as a model would be that has no limits of its own."""
        alone = Manifest(models={_NAME: self._as_model}, constraints=manifest.constraints)
        return is_open_to(_NAME, alone, Constraints(attributes=asked.attributes, region=asked.region))

    async def grade(self, case: Case) -> Grades:
        if not self.may_see(case.manifest, case.asked):
            return Grades(failures=["the request's constraints keep it from the grader"])
        grades = Grades()

        async def grade_group(models: list[str]) -> None:
            try:
                grades.quality.update(dict.fromkeys(models, await self._quality(case, models[0])))
            except _NoGrade as failure:
                grades.failures.append(f"the grader {failure}")

        await asyncio.gather(*map(grade_group, groups_of(case.answers)))
        return grades

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _quality(self, case: Case, model: str) -> float:
        data = json.dumps({"request": case.body, "model": model, "answer": case.answers[model]}).encode()
        # No error's own text is passed on, since it may quote the prompt or a key in the URL.
        try:
            async with self._places, asyncio.timeout(self._timeout_s):
                reply = await self._post(data)
            return msgspec.json.decode(reply, type=_Reply).quality
        except TimeoutError:
            raise _NoGrade(f"did not answer within {self._timeout_s:g} seconds") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise _NoGrade(f"cannot be reached ({type(error).__name__})") from None
        except (ValueError, RecursionError):
            raise _NoGrade('did not reply with {"quality": 0.0 to 1.0}') from None

    async def _post(self, data: bytes) -> bytes:
        if self._session is None:
            # A kept connection that the server has just closed would lose a grade, and grades are few.
            connector = aiohttp.TCPConnector(force_close=True)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        # A redirect is not followed, since the prompt would go with it.
        async with self._session.post(
            self._url, data=data, headers=self._headers, proxy=self._proxy, allow_redirects=False
        ) as reply:
            if not 200 <= reply.status < 300:
                raise _NoGrade(f"answered with status {reply.status}")
            try:
                await reply.content.readexactly(MAX_REPLY_BYTES + 1)
            except asyncio.IncompleteReadError as whole:
                return whole.partial
            raise _NoGrade(f"replied with more than {MAX_REPLY_BYTES} bytes")
