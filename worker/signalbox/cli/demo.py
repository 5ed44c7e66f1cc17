from pathlib import Path

import click

from signalbox.cli import output

REQUESTS, PAST, OUTAGE = 6000, 400, range(3000, 3750)


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="signalbox-demo",
    help="The folder for its files.",
)
@click.option(
    "--kafka", is_flag=True, help="Go through a real worker, on the Kafka and Redis that the environment names."
)
@click.option("--serve", is_flag=True, help="Start the gateway on the simulated providers, and print a request to try.")
@click.option(
    "--cascade", is_flag=True, help="Check a cheap model's answers against a baseline, while it breaks and recovers."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, help="For --serve. 0 takes any free port.")
def command(out: Path, kafka: bool, serve: bool, cascade: bool, port: int) -> int:
    """Route simulated traffic, with an outage, and show what was gained."""
    if serve + kafka + cascade > 1:
        raise click.UsageError("give only one of --serve, --kafka and --cascade")
    if cascade:
        return _cascade(out)
    _fit(out)
    return _serve(out, port) if serve else _route(out, kafka)


def _fit(out: Path) -> None:
    from signalbox.demo import providers, streams
    from signalbox.library import Router
    from signalbox_schemas.codec import encode_json

    manifest = out / streams.MANIFEST
    if manifest.exists() and manifest.read_text() != providers.MANIFEST:
        raise click.UsageError(f"{manifest} is not the demo's, and would be written over: choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    manifest.write_text(providers.MANIFEST)
    past = list(providers.simulate(PAST, seed=1).history())
    (out / "history.jsonl").write_bytes(b"".join(encode_json(row) + b"\n" for row in past))
    Router.from_manifest(manifest).fit(past).save(out / streams.STATE)


def _cascade(out: Path) -> int:
    from signalbox.audit import log, verify
    from signalbox.demo import checking, picture
    from signalbox.report.live import live_report

    out.mkdir(parents=True, exist_ok=True)
    audit = out / "cascade.msgpack"
    with output.progress("Checking", checking.REQUESTS) as advance:
        checking.run(audit, advance)
    report = live_report(log.read(audit))
    report.title, report.notes = "Signalbox demo: a cascade", [checking.NOTE, *report.notes]
    report.answer_reliability = checking.reliability(log.read(audit))
    output.print_report(report, as_json=False, html=out / "cascade.html")
    picture.write_picture(report, checking.BROKEN, out / "cascade.svg")
    is_sound = verify.verify(log.from_file(audit)).ok
    click.echo(
        f"The audit log {'verifies' if is_sound else 'FAILS to verify'}: {audit}. Picture: {out / 'cascade.svg'}"
    )
    return int(not is_sound)


def _serve(out: Path, port: int) -> int:
    import uvloop

    from signalbox import logs
    from signalbox.demo import serving

    logs.configure()
    uvloop.run(serving.serve(out, port, click.echo))
    return 0


def _route(out: Path, kafka: bool) -> int:
    from signalbox.audit import log, verify
    from signalbox.demo import providers, streams
    from signalbox.offline.evaluation.truth import report_against
    from signalbox.report import page, summary
    from signalbox.report.trace import Trace

    world, audit = providers.simulate(REQUESTS, outage=OUTAGE), out / streams.AUDIT
    output.warn(f"routing {REQUESTS:,} requests among four simulated providers ...")
    with output.progress("Routing", REQUESTS) as advance:
        namespace = (streams.through_kafka if kafka else streams.through_library)(world, out, advance)

    note = f"All providers are simulated. The router was fitted on {PAST} past requests, "
    note += f"and {providers.DOWN} was down for requests {OUTAGE.start:,} to {OUTAGE.stop:,}."
    report = report_against(world.truth, Trace(log.read(audit)), world.manifest.objective, {}, "Signalbox demo", [note])
    page.write_page(report, out / "report.html")
    verdict = verify.verify(log.from_file(audit))
    output.print_table(*summary.policies(report)[1:])
    click.echo(f"\n{note}")
    click.echo(
        f"The audit log {'verifies' if verdict.ok else 'FAILS to verify'}: {audit}. Plots: {out / 'report.html'}"
    )
    if namespace:
        click.echo(f"Its topics and keys are in namespace {namespace}.")
    return int(not verdict.ok)
