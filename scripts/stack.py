"""Real Kafka brokers and a real Redis on free loopback ports, with no Docker.

Kafka's jars come from Maven Central. Java, Maven, Redis and Node come from PATH, or else from conda-forge or Debian.
"""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".stack"
KAFKA_VERSION = "4.4.0"
SMALL_JVM = ("-Xmx320m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")  # quick to start, and slower under load
PACKAGES = {  # program: its conda-forge and Debian packages
    "java": ("openjdk=17", "default-jre-headless"),
    "javac": ("openjdk=17", "default-jdk-headless"),
    "mvn": ("maven", "maven"),
    "node": ("nodejs", "nodejs"),
    "npm": ("nodejs", "npm"),
    "redis-server": ("redis-server", "redis-server"),
    "wrk": ("wrk", "wrk"),
}
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId><version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
"""


def program(name: str) -> str:
    """The path of a program, installed first if need be."""
    prefix = CACHE / "programs"
    if str(prefix / "bin") not in os.environ["PATH"]:
        os.environ["PATH"] += f"{os.pathsep}{prefix / 'bin'}"
    if not shutil.which(name):
        conda_package, debian_package = PACKAGES[name]
        print(f"Installing {name} ...", file=sys.stderr)
        if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
            verb = "install" if prefix.exists() else "create"
            _run(conda, verb, "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", conda_package)
        elif shutil.which("apt-get"):
            sudo = ["sudo"] if os.geteuid() else []
            _run(*sudo, "apt-get", "update", "-qq")
            _run(*sudo, "apt-get", "install", "-qqy", "--no-install-recommends", debian_package)
    return shutil.which(name) or sys.exit(f"{name} is needed: put it on PATH")


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def kafka_jars() -> Path:
    jars = CACHE / f"kafka-{KAFKA_VERSION}"
    if not jars.exists():
        program("java")
        CACHE.mkdir(exist_ok=True)
        print("Fetching Kafka ...", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            Path(folder, "pom.xml").write_text(POM)
            fetch = ["-q", "-B", "-f", folder, "dependency:copy-dependencies", f"-DoutputDirectory={folder}/jars"]
            subprocess.run([program("mvn"), *fetch], check=True, stdout=2)
            Path(folder, "jars").rename(jars)
    return jars


def node_package(name: str, version: str) -> Path:
    """The folder of a package from npm, installed first if need be."""
    prefix = CACHE / "node" / f"{name.replace('/', '-')}-{version}"
    if not (prefix / "package-lock.json").exists():  # npm writes it last.
        _run(program("npm"), "install", "--silent", "--ignore-scripts", "--prefix", prefix, f"{name}@{version}")
    return prefix / "node_modules" / name


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Server:
    """A child process that listens on `port`. It may be stopped and started again, with its data."""

    def __init__(self, folder: Path, port: int, command: Sequence[str | Path]) -> None:
        self.folder, self.port, self._command = folder, port, command
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(self._command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
                return
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"{self._command[0]} did not start:\n{log.read_text()[-2000:]}")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Its connections stay open and say nothing, as when the network drops every packet."""
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def kafka(folder: Path, secure: Sequence[str] = (), format_options: Sequence[str] = ()) -> Server:
    """One broker. `secure` holds more properties, which may use {port}, {controller} and {inside} for listeners."""
    return _brokers(folder, 1, secure, format_options, ["-Xmx1g"])[0]


@contextmanager
def kafka_cluster(folder: Path, count: int = 3, more: Sequence[str] = ()) -> Iterator[list[Server]]:
    """Running brokers with small heaps. `more` is as for `kafka`, and may name classes that are in `folder`/plugins."""
    brokers = _brokers(folder, count, more, (), SMALL_JVM)
    try:
        with ThreadPoolExecutor(count) as pool:  # None is ready until most of them are up.
            list(pool.map(Server.start, brokers))
        yield brokers
    finally:
        for broker in brokers:
            broker.stop()


def _brokers(
    folder: Path, count: int, more: Sequence[str], format_options: Sequence[str], jvm: Sequence[str]
) -> list[Server]:
    ports = [{name: free_port() for name in ("port", "controller", "inside")} for _ in range(count)]
    voters = ",".join(f"{node}@127.0.0.1:{own['controller']}" for node, own in enumerate(ports, 1))
    properties = [
        "process.roles=broker,controller",
        "node.id={node}",
        f"controller.quorum.voters={voters}",
        "controller.listener.names=CONTROLLER",
        "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
        "log.dirs=data",
        "auto.create.topics.enable=false",
        "group.initial.rebalance.delay.ms=0",
        "broker.session.timeout.ms=4000",  # A killed broker may not register again until this has passed.
        "broker.heartbeat.interval.ms=500",
        "log.index.size.max.bytes=1048576",
        "log.cleaner.dedupe.buffer.size=8388608",  # The stock 128 MiB would be half of a small heap.
        f"offsets.topic.replication.factor={count}",
        "offsets.topic.num.partitions=1",
        f"transaction.state.log.replication.factor={count}",
        f"transaction.state.log.min.isr={count // 2 + 1}",
        "transaction.state.log.num.partitions=1",
        *more,
    ]
    java = [program("java"), *jvm, "-cp", os.pathsep.join([f"{kafka_jars()}/*", str(folder / "plugins")])]
    cluster = "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]  # A leading "-" would read as a flag.
    brokers = []
    for node, own in enumerate(ports, 1):
        config = folder / str(node) / "server.properties"
        config.parent.mkdir(parents=True)
        config.write_text("\n".join(properties).format(node=node, **own))
        formatting = [*java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", config, *format_options]
        subprocess.run(formatting, cwd=config.parent, check=True, stdout=subprocess.DEVNULL)
        brokers.append(Server(config.parent, own["port"], [*java, "kafka.Kafka", config]))
    return brokers


def redis(folder: Path, options: Sequence[str] = ("--port", "{port}")) -> Server:
    folder.mkdir()
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--save", "", *(o.format(port=port) for o in options)]
    return Server(folder, port, command)


def sentinel(folder: Path, service: str, primary_port: int) -> Server:
    """A Redis Sentinel that is its own quorum."""
    folder.mkdir()
    port, config = free_port(), folder / "sentinel.conf"
    config.write_text(f"bind 127.0.0.1\nport {port}\nsentinel monitor {service} 127.0.0.1 {primary_port} 1\n")
    return Server(folder, port, [program("redis-server"), config, "--sentinel"])


@dataclass
class Stack:
    brokers: list[Server]
    redis: Server

    @property
    def kafka(self) -> Server:
        return self.brokers[0]

    @property
    def environment(self) -> dict[str, str]:
        return {
            "KAFKA_BOOTSTRAP_SERVERS": ",".join(f"127.0.0.1:{broker.port}" for broker in self.brokers),
            "REDIS_URL": f"redis://127.0.0.1:{self.redis.port}",
        }


@contextmanager
def running(brokers: int = 1) -> Iterator[Stack]:
    with ExitStack() as scope:
        folder = Path(scope.enter_context(tempfile.TemporaryDirectory(prefix="signalbox-stack-")))
        if brokers == 1:
            started = [scope.enter_context(kafka(folder / "kafka"))]
        else:
            started = scope.enter_context(kafka_cluster(folder / "kafka", brokers))
        yield Stack(brokers=started, redis=scope.enter_context(redis(folder / "redis")))


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running() as stack:
        if command:
            return subprocess.run(command, env=os.environ | stack.environment).returncode
        print("export", *(f"{name}={value}" for name, value in stack.environment.items()), flush=True)
        print("Kafka and Redis are up. Ctrl-C stops them and deletes their data.", file=sys.stderr)
        signal.pause()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
