import os
from pathlib import Path

import click

from signalbox.cli import options
from signalbox.gateway.limits import Limits

SECONDS = click.FloatRange(min=0, max=86400, min_open=True)


@click.command()
@options.manifest
@click.option("--upstream", metavar="URL", help="The base URL that serves every model, as OpenAI's SDK takes it.")
@click.option("--upstreams", type=options.EXISTING_FILE, help="A TOML file that gives each model its own upstream.")
@click.option("--grader", metavar="URL", help="Your own service, which grades compared answers that differ.")
@click.option("--judge", metavar="MODEL", help="A model of the manifest that does that job.")
@options.state
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="signalbox-data",
    help="The folder that keeps the state and the audit log.",
)
@options.signing_key
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs SIGNALBOX_API_KEYS.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, help="0 takes any free port.")
@click.option("--kafka", is_flag=True, help="Decide through the workers, so that replicas share one learner.")
@click.option(
    "--upstream-timeout-s", type=SECONDS, default=Limits.upstream_timeout_s, help="How long an upstream may be silent."
)
@click.option(
    "--client-timeout-s",
    type=SECONDS,
    default=Limits.client_timeout_s,
    help="How long a caller may take to send its body, or may stop reading.",
)
@click.option("--drain-s", type=SECONDS, default=Limits.drain_s, help="How long open requests get after SIGTERM.")
@click.option(
    "--max-open-requests", type=click.IntRange(1, 100_000), default=Limits.open_requests, help="More get a 503."
)
@options.connection
def command(
    manifest: Path,
    upstream: str | None,
    upstreams: Path | None,
    grader: str | None,
    judge: str | None,
    state: Path | None,
    data: Path,
    signing_key: Path | None,
    host: str,
    port: int,
    kafka: bool,
    upstream_timeout_s: float,
    client_timeout_s: float,
    drain_s: float,
    max_open_requests: int,
    connect: options.Connect,
) -> None:
    """Serve OpenAI's and Anthropic's APIs, and route each request whose model is "auto"."""
    import uvloop

    from signalbox import logs
    from signalbox.gateway.reloading import Sources
    from signalbox.gateway.server import Options, serve

    given = [source for source in (upstream, upstreams) if source is not None]
    if len(given) != 1:
        raise click.UsageError("give either --upstream URL or --upstreams FILE")
    if grader is not None and judge is not None:
        raise click.UsageError("give --grader or --judge, not both")
    if kafka and state:
        raise click.UsageError("with --kafka the workers hold the state: give it to them with `signalbox publish`")
    chosen = Options(
        sources=Sources(manifest=manifest, upstreams=given[0]),
        data=data,
        state=state,
        signing_key=signing_key,
        kafka=connect() if kafka else None,
        grader=grader,
        judge=judge,
        host=host,
        port=port,
        api_keys=os.environ.get("SIGNALBOX_API_KEYS") or None,
        limits=Limits(
            upstream_timeout_s=upstream_timeout_s,
            client_timeout_s=client_timeout_s,
            drain_s=drain_s,
            open_requests=max_open_requests,
        ),
    )
    logs.configure()
    uvloop.run(serve(chosen))
