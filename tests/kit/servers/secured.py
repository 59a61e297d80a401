"""Real Kafka that lets nobody in without TLS and a login or a certificate."""

import contextlib
import os
import socket
from pathlib import Path

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from runreel import settings
from runreel.errors import RunreelError
from runreel.infra import broker
from runreel.infra.processes import Processes
from runreel.kafka import clients
from runreel.locks import locked
from tests.kit.commands import eventually
from tests.kit.servers.started import Server

USER, PASSWORD, KEY_PASSWORD = "fleet", "p@ss=w0rd,of-kafka", "phrase-of-the-key"
_MODULE = "org.apache.kafka.common.security"


def free_ports(*names):
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, listeners, strict=True)}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Certificates:
    """An authority, a broker's and a client's certificate from it, and an authority of no one's."""

    def __init__(self, folder):
        authority = trustme.CA()
        client = authority.issue_cert("client.test")
        key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)

        def saved(name, content):
            Path(folder, name).write_bytes(content)
            return str(Path(folder, name))

        def pkcs8(key, encryption):  # the only form that Kafka reads
            form = serialization.PrivateFormat.PKCS8
            return key.private_bytes(serialization.Encoding.PEM, form, encryption)

        self.ca = saved("ca.pem", authority.cert_pem.bytes())
        self.stranger = saved("stranger.pem", trustme.CA().cert_pem.bytes())
        self.client = saved("client.pem", client.cert_chain_pems[0].bytes())
        locked_key = pkcs8(key, serialization.BestAvailableEncryption(KEY_PASSWORD.encode()))
        self.key = saved("client.key", locked_key)
        server = authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None)
        plain_key = pkcs8(key, serialization.NoEncryption())
        self.server = saved("server.pem", plain_key + server.cert_chain_pems[0].bytes())


class SecuredKafka(Server):
    """`address` demands SASL over TLS, and `mutual_address` a client's certificate."""

    def __init__(self, folder):
        self._folder, self._processes = folder, Processes(folder)
        self._ports = free_ports(*broker.PORTS, "mutual")
        self.certificates = Certificates(folder)
        self.address = f"127.0.0.1:{self._ports['kafka']}"
        self.mutual_address = f"127.0.0.1:{self._ports['mutual']}"

    def login(self, mechanism="PLAIN"):
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.certificates.ca,
            "sasl.mechanism": mechanism,
            "sasl.username": USER,
            "sasl.password": PASSWORD,
        }

    def mutual(self):
        return {
            "security.protocol": "SSL",
            "ssl.ca.location": self.certificates.ca,
            "ssl.certificate.location": self.certificates.client,
            "ssl.key.location": self.certificates.key,
            "ssl.key.password": KEY_PASSWORD,
        }

    def start(self):
        cache = settings.load().cache
        with locked(cache / "fetch.lock"):
            jars = broker.fetch(cache, print)
        command = broker.command(jars, self._folder, self._ports, self._overrides())
        self._processes.start("kafka", command, self._folder, os.environ)
        eventually(lambda: self._lets_in("PLAIN") or not self._processes.find("kafka"), True)
        assert self._processes.find("kafka"), self._processes.log("kafka").read_text()[-3000:]
        self._add_scram_user()

    def stop(self):
        self._processes.stop(["kafka"], patience=0)

    def codecs(self, topic):
        """How the first batch of each of the topic's partitions is compressed on disk."""
        logs = [path.read_bytes() for path in Path(self._folder).rglob(f"{topic}-*/*.log")]
        return {("none", "gzip", "snappy", "lz4", "zstd")[log[22] & 7] for log in logs if log}

    def _settings(self, mechanism):
        return settings.Settings(kafka=self.address, kafka_properties=self.login(mechanism))

    def _lets_in(self, mechanism):
        with contextlib.suppress(RunreelError):
            return (
                listening(self._ports["kafka"])
                and clients.topics(self._settings(mechanism)) is not None
            )
        return False

    def _add_scram_user(self):
        client = admin.AdminClient(clients.client_properties(self._settings("PLAIN")))
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            strength = admin.ScramCredentialInfo(mechanism, 4096)
            user = admin.UserScramCredentialUpsertion(USER, strength, PASSWORD.encode())
            client.alter_user_scram_credentials([user])[USER].result(60)
        eventually(lambda: self._lets_in("SCRAM-SHA-512"), True)

    def _overrides(self):
        listeners = f"SASL_SSL://{self.address},SSL://{self.mutual_address}"
        login = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
        return {
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{self._ports['kafka_controller']}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "server.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            # Kafka's own validator of unsigned tokens, which checks their times and their scope.
            login("oauthbearer"): f"{_MODULE}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";',
            # As on MSK, a connection then ends with its token.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "3600000",
            login("plain"): f'{_MODULE}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            login("scram-sha-256"): f"{_MODULE}.scram.ScramLoginModule required;",
            login("scram-sha-512"): f"{_MODULE}.scram.ScramLoginModule required;",
        }
