import json
import subprocess

from scripts import stack, write_schemas

VALIDATE = """
const { Parser, fromFile } = require(process.argv[1]);
fromFile(new Parser(), process.argv[2]).validate().then((findings) => console.log(JSON.stringify(findings)));
"""
ERROR, WARNING = 0, 1


def test_the_description_passes_asyncapis_own_parser(tmp_path):
    for path, text in write_schemas.files().items():
        (tmp_path / path.name).write_text(text)
    parser = stack.node_package("@asyncapi/parser", "3.6.6")
    findings = json.loads(
        subprocess.check_output([stack.program("node"), "-e", VALIDATE, parser, tmp_path / "asyncapi.json"])
    )
    assert [finding["message"] for finding in findings if finding["severity"] in (ERROR, WARNING)] == []
