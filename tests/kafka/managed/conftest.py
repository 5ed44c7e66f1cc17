import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from scripts import stack

USERS = ("admin", "worker", "gateway", "auditor", "analyst", "operator")


@dataclass
class Managed:
    brokers: list[stack.Server]
    redis: stack.Server

    @property
    def addresses(self):
        return {
            "KAFKA_BOOTSTRAP_SERVERS": ",".join(f"127.0.0.1:{broker.port}" for broker in self.brokers),
            "KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
            "REDIS_URL": f"redis://127.0.0.1:{self.redis.port}",
        }

    def environment(self, user="admin"):
        return self.addresses | {"KAFKA_SASL_USERNAME": user, "KAFKA_SASL_PASSWORD": f"{user}-password"}


@pytest.fixture(scope="package")
def managed(tmp_path_factory):
    """A cluster as a managed service runs it: three brokers, logins, ACLs, and messages of at most 1 MB."""
    folder, login = tmp_path_factory.mktemp("managed"), "org.apache.kafka.common.security"
    policy, jars = Path(__file__).with_name("MessageLimit.java"), f"{stack.kafka_jars()}/*"
    javac = [stack.program("javac"), "--release", "17", "-proc:none", "-cp", jars, "-d", folder / "kafka/plugins"]
    subprocess.run([*javac, policy], check=True)
    passwords = " ".join(f'user_{user}="{user}-password"' for user in USERS)
    properties = [
        "listeners=OUT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller},IN://127.0.0.1:{inside}",
        "listener.security.protocol.map=OUT:SASL_PLAINTEXT,IN:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name=IN",
        "sasl.enabled.mechanisms=PLAIN,OAUTHBEARER",
        f"listener.name.out.plain.sasl.jaas.config={login}.plain.PlainLoginModule required {passwords};",
        # Kafka's built-in validator checks a token's subject and lifetime, and expects no signature.
        f"listener.name.out.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule required "
        'unsecuredLoginStringClaim_sub="broker";',
        "listener.name.out.oauthbearer.connections.max.reauth.ms=3600000",  # A session then ends with its token.
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:admin;User:ANONYMOUS",  # The brokers speak to each other with no login.
        "create.topic.policy.class.name=MessageLimit",
        "message.max.bytes=1000000",
    ]
    with stack.kafka_cluster(folder / "kafka", more=properties) as brokers, stack.redis(folder / "redis") as redis:
        yield Managed(brokers, redis)
