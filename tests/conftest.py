import sys

import pytest
from hypothesis import settings

from scripts import stack
from scripts.harness import Namespace
from signalbox.cli import main
from signalbox.demo.providers import MANIFEST

settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def services():
    """Real Kafka and Redis. If they cannot start, the tests that need them fail; none is skipped."""
    with stack.running() as running:
        yield running


@pytest.fixture
def namespace(services, tmp_path):
    made = []

    def make(manifest=MANIFEST, **options):
        made.append(Namespace(services.environment, tmp_path, manifest, **options))
        return made[-1]

    yield make
    for each in made:
        each.__exit__()


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in a scratch folder, and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["signalbox", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return (exit_.value.code or 0, *capsys.readouterr())

    return run


def pytest_collection_modifyitems(items):
    for item in items:
        if "services" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.services)
