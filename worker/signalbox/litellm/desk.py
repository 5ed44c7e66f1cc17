"""What the plug-in's requests share: the manifest, the decider and the memory of conversations."""

import asyncio
import secrets
from pathlib import Path
from typing import NamedTuple

import structlog
from pydantic import Field, FilePath, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from signalbox.gateway import feedback, reloading
from signalbox.gateway.access import Caller
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.backing import backing
from signalbox.gateway.calls import refusals, routing
from signalbox.gateway.calls.judging import Asked
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.memory import Makers, previous
from signalbox.gateway.memory.makers import Subject
from signalbox.gateway.metrics import Metrics
from signalbox.kafka.settings import Settings
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest

log = structlog.get_logger()


class Options(BaseSettings):
    """Each is `signalbox serve`'s option of the same name, read from a variable such as SIGNALBOX_MANIFEST."""

    model_config = SettingsConfigDict(env_prefix="SIGNALBOX_", env_ignore_empty=True)

    manifest: FilePath
    data: Path = Path("signalbox-data")
    state: FilePath | None = None
    signing_key: FilePath | None = None
    kafka: bool = False
    proxy_workers: int = Field(1, validation_alias="NUM_WORKERS")  # LiteLLM sets it.

    @classmethod
    def from_environment(cls) -> "Options":
        try:
            options = cls()  # type: ignore[call-arg]
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput(f"SIGNALBOX_{str(first['loc'][0]).upper()}: {first['msg']}") from None
        if options.kafka and options.state:
            raise InvalidInput("with SIGNALBOX_KAFKA the workers hold the state: give it with `signalbox publish`")
        if options.proxy_workers > 1 and not options.kafka:
            raise InvalidInput("the proxy's workers cannot share a data folder: run one, or set SIGNALBOX_KAFKA=true")
        return options


class Routed(NamedTuple):
    """What a request's attempts need to know of its decision."""

    request_id: str
    dialect: Dialect
    caller: Caller
    models: list[str]  # to try, in order
    asked: Asked
    estimated_input_tokens: int
    subjects: list[Subject]  # what to remember as made by the model that answers


class Desk:
    """It must be built while the proxy's event loop is running."""

    def __init__(self, options: Options) -> None:
        self._path, self._has_workers, self._metrics = options.manifest, options.kafka, Metrics()
        version = reloading.version_of([self._path])
        self.manifest = self._read_manifest()
        self.decider, table = backing(
            self.manifest,
            self._metrics,
            data=options.data,
            state=options.state,
            signing_key=options.signing_key,
            kafka=Settings.read() if options.kafka else None,
        )
        self.makers = Makers(table, self.manifest)
        self.rate_limited: set[str] = set()  # the models whose latest failure was a 429
        self._reloading = asyncio.create_task(reloading.follow([self._path], self._reload, version))

    async def route(
        self, body: Json, dialect: Dialect, caller: Caller, models: tuple[str, ...], headers: dict[str, str]
    ) -> Routed:
        """Choose among `models`. It raises `GatewayError` if none may take the request."""
        if trouble := self.decider.trouble:
            raise GatewayError(503, "router_unavailable", trouble)
        request, reading = routing.request_for(
            body,
            dialect,
            request_id=secrets.token_hex(16),
            tenant=caller.tenant,
            route=headers.get(routing.ROUTE_HEADER),
            manifest=self.manifest,
            speaking=None if models == tuple(self.manifest.names) else models,
        )
        await previous.attach(self.makers, request, dialect, reading)
        decision = await self.decider.route(request, reading, headers.get("traceparent"))
        if decision.model is None:
            raise refusals.error_for(decision, self.rate_limited)
        return Routed(
            request_id=request.id,
            dialect=dialect,
            caller=caller,
            models=[decision.model, *decision.fallbacks],
            asked=Asked.of(body, dialect, reading),
            estimated_input_tokens=max(round(reading.tokens), 1),
            subjects=[("request", request.id), *previous.conversation_of(body, reading, caller.tenant)],
        )

    async def take_feedback(self, caller: Caller, data: bytes) -> Json:
        signal = await feedback.take(
            caller, data, manifest=self.manifest, decider=self.decider, makers=self.makers, metrics=self._metrics
        )
        return {"id": signal.id, "request_id": signal.request_id, "model": signal.model}

    def _read_manifest(self) -> Manifest:
        """The plug-in makes no calls of its own, since they would pass by the proxy's guardrails and budgets."""
        manifest = reloading.read_manifest(self._path)
        settings = {
            "`baseline.compare`": manifest.baseline is not None and manifest.baseline.compare > 0,
            "`cascade.max_calls`": manifest.max_calls > 1,
        }
        if unmet := " or ".join(name for name, is_set in settings.items() if is_set):
            if not self._has_workers:
                raise InvalidInput(
                    f"{self._path}: the LiteLLM plug-in makes no calls of its own, so it cannot follow {unmet}. "
                    "Take that out, or put `signalbox serve` in front of the proxy"
                )
            # The workers' manifest may be meant for gateways too.
            log.warning("requests through this proxy get one call each, whatever the manifest says", settings=unmet)
        return manifest

    def _reload(self) -> None:
        try:
            manifest = self._read_manifest()
        except (InvalidInput, OSError) as error:
            log.error("the change was refused, and the last good manifest stays", error=str(error))
            return
        if manifest.digest != self.manifest.digest:
            self.decider.publish(manifest)
            self.makers.learn_names(manifest)
            self.manifest = manifest
