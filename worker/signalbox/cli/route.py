import sys
from pathlib import Path

import click

from signalbox.cli import options, output


@click.command()
@click.argument("prompt")
@options.manifest
@options.state
@click.option(
    "--set", "fields", default="{}", metavar="JSON", help='More fields of the request, as in \'{"region": "eu"}\'.'
)
@options.as_json
def command(prompt: str, manifest: Path, state: Path | None, fields: str, as_json: bool) -> None:
    """Route one prompt, or standard input with -, and say why. Nothing is learned or saved."""
    import uuid
    from typing import Any

    from signalbox.audit.story import Story
    from signalbox.library import Router
    from signalbox_schemas.codec import decode

    router = Router.load(state) if state else Router.from_manifest(manifest)
    if state:
        router.publish(manifest)
    text = sys.stdin.read() if prompt == "-" else prompt
    # The id decides the draw, so the same prompt gets the same answer.
    request = {"id": str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(text))), "prompt": text}
    certificate = router.route([request | decode(fields.encode(), dict[str, Any], "json")])[0]
    return (
        output.print_json(certificate)
        if as_json
        else output.print_explanation(Story(certificate, manifest=router.manifest))
    )
