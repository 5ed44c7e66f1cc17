import datetime
import ipaddress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scripts import stack
from scripts.harness import Namespace, eventually
from signalbox import Client, InvalidInput
from signalbox.demo.providers import MANIFEST
from signalbox.kafka.settings import Settings

PASSWORD = "correct-horse"


def self_signed(folder):
    """A certificate for 127.0.0.1, its key, and both in one file."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.datetime.now(datetime.UTC),
    )
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False
    )
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    for file, data in {"cert": certificate, "key": private, "both": private + certificate}.items():
        (folder / file).write_bytes(data)
    return folder / "cert", folder / "key", folder / "both"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Kafka behind SASL and mutual TLS, and Redis behind a password and TLS."""
    folder = tmp_path_factory.mktemp("secured")
    certificate, key, both = self_signed(folder)
    login = "org.apache.kafka.common.security"
    properties = [
        "listeners=OUT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller},IN://127.0.0.1:{inside}",
        "listener.security.protocol.map=OUT:SASL_SSL,IN:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name=IN",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        f'listener.name.out.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_router="{PASSWORD}";',
        f"listener.name.out.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;",
        "listener.name.out.ssl.client.auth=required",
        *(
            "ssl.keystore.type=PEM",
            f"ssl.keystore.location={both}",
            "ssl.truststore.type=PEM",
            f"ssl.truststore.location={certificate}",
        ),
    ]
    tls = [
        "--port",
        "0",
        "--tls-port",
        "{port}",
        "--tls-cert-file",
        str(certificate),
        "--tls-key-file",
        str(key),
        "--tls-auth-clients",
        "no",
    ]
    with (
        stack.kafka(
            folder / "kafka", properties, ["--add-scram", f"SCRAM-SHA-512=[name=router,password={PASSWORD}]"]
        ) as kafka,
        stack.redis(folder / "redis", [*tls, "--requirepass", PASSWORD]) as redis,
    ):
        yield {
            "KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{kafka.port}",
            "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA_SASL_USERNAME": "router",
            "KAFKA_SASL_PASSWORD": PASSWORD,
            "KAFKA_SSL_CAFILE": str(certificate),
            "KAFKA_SSL_CERTFILE": str(certificate),
            "KAFKA_SSL_KEYFILE": str(key),
            "REDIS_URL": f"rediss://:{PASSWORD}@127.0.0.1:{redis.port}?ssl_ca_certs={certificate}",
        }


@pytest.mark.services
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_the_worker_client_and_tools_work_over_sasl_and_tls(secured, tmp_path, mechanism):
    with Namespace(secured | {"KAFKA_SASL_MECHANISM": mechanism}, tmp_path, MANIFEST, shards=1) as space:
        worker = space.start().ready()
        with Client(space.settings) as client:
            assert client.route({"id": "r", "prompt": "x"}, 30).model
        eventually(lambda: space.run("state", "show").returncode == 0)
        assert space.run("audit", "verify", "--kafka").returncode == 0
        assert PASSWORD not in worker.log.read_text() + repr(space.settings)


@pytest.mark.services
def test_wrong_credentials_or_an_untrusted_server_are_refused_and_no_secret_is_shown(secured, tmp_path):
    with Namespace(secured, tmp_path, MANIFEST, shards=1) as space:
        worker = "worker", "--manifest", space.manifest
        results = [
            space.run(*worker, KAFKA_SASL_PASSWORD="wrong-horse"),
            space.run(*worker, REDIS_URL=secured["REDIS_URL"].replace(PASSWORD, "wrong-horse")),
            space.run("topics", "create", KAFKA_SSL_CAFILE=str(self_signed(tmp_path)[0])),
            space.run("state", "show", REDIS_URL=secured["REDIS_URL"].partition("?")[0]),
        ]
    assert [(result.returncode, "horse" in result.stderr, "Traceback" in result.stderr) for result in results] == [
        (2, False, False)
    ] * 4


def test_credentials_that_would_be_ignored_are_an_error():
    with pytest.raises(InvalidInput, match="KAFKA_SECURITY_PROTOCOL"):
        Settings.read(kafka_sasl_username="router", kafka_sasl_password=PASSWORD)
