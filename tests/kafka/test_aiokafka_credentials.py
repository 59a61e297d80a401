import ssl

import pytest

from runreel.errors import RunreelError
from runreel.kafka import clients
from runreel.kafka.aiokafka_credentials import faust_options
from runreel.settings import Settings
from tests.kit.servers.secured import Certificates

TLS = {"security.protocol": "ssl"}
LOGIN = {
    "security.protocol": "sasl_plaintext",
    "sasl.mechanisms": "PLAIN",
    "sasl.username": "fleet",
    "sasl.password": "hush-hush",
}


def credentials(properties):
    return faust_options(Settings(kafka_properties=properties)).get("broker_credentials")


def test_tls_checks_the_certificate_and_the_name_unless_told_not_to():
    context = credentials(TLS).context
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_the_protocol_alone_decides_which_layers_are_on():
    assert credentials({"linger.ms": "5"}) is None
    for protocol in ("SASL_PLAINTEXT", "SASL_SSL"):
        assert credentials(LOGIN | {"security.protocol": protocol}).protocol.value == protocol


@pytest.mark.parametrize("name", ["compression.type", "compression.codec"])
def test_the_stream_job_compresses_as_the_other_client_is_told_to(name):
    for value, codec in {"LZ4": "lz4", "gzip": "gzip", "snappy": "snappy", "none": None}.items():
        options = faust_options(Settings(kafka_properties={name: value}))
        assert options == {"producer_compression_type": codec}


def test_a_named_authority_takes_the_place_of_the_systems(tmp_path):
    context = credentials(TLS | {"ssl.ca.location": Certificates(tmp_path).ca}).context
    assert len(context.get_ca_certs()) == 1


@pytest.mark.parametrize(
    ("base", "name", "value"),
    [
        (TLS, "ssl.keystore.password", "hush-hush"),
        (TLS, "ssl.crl.location", "revoked.pem"),
        (TLS, "ssl.ca.location", "absent.pem"),
        (TLS, "ssl.ca.pem", "hush-hush"),
        (TLS, "ssl.key.pem", "hush-hush"),
        (TLS, "ssl.cipher.suites", "no-such-cipher"),
        (TLS, "enable.ssl.certificate.verification", "perhaps"),
        (TLS, "ssl.endpoint.identification.algorithm", "ftp"),
        (TLS, "security.protocol", "tls"),
        (LOGIN, "sasl.oauthbearer.client.secret", "hush-hush"),
        (LOGIN, "sasl.mechanism", "GSSAPI"),
        (LOGIN, "sasl.mechanism", "SCRAM-SHA-256"),
        (LOGIN, "sasl.username", ""),
    ],
)
def test_what_faust_cannot_honour_is_refused_by_name(base, name, value):
    with pytest.raises(RunreelError, match=name) as refused:
        credentials(base | {name: value})
    assert "hush-hush" not in str(refused.value)


def test_a_locked_key_without_its_password_is_refused_and_not_asked_for(tmp_path):
    made = Certificates(tmp_path)
    with pytest.raises(RunreelError, match=r"ssl\.key\.location"):
        credentials(TLS | {"ssl.certificate.location": made.client, "ssl.key.location": made.key})


@pytest.mark.parametrize("use", [faust_options, clients.client_properties])
@pytest.mark.parametrize(
    ("base", "name"), [({}, "sasl.password"), (LOGIN, "ssl.ca.pem"), (TLS, "sasl.username")]
)
def test_neither_client_ignores_a_property_of_a_layer_that_is_off(use, base, name):
    with pytest.raises(RunreelError, match=f"{name} would have no effect"):
        use(Settings(kafka="unused", kafka_properties=base | {name: "x"}))
