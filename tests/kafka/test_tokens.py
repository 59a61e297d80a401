"""OAuth's and MSK's tokens, without a broker."""

import asyncio
import base64
import sys
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
import time_machine

from runreel.errors import RunreelError
from runreel.kafka import clients, msk_iam
from runreel.kafka.aiokafka_credentials import faust_options
from runreel.settings import Settings
from tests.kit.aws import moto_front, sigv4
from tests.kit.servers.oauth import TokenEndpoint

SASL = {"security.protocol": "SASL_SSL"}
IAM = SASL | {"sasl.mechanism": "AWS_MSK_IAM"}
MSK = "b-1.fleet.abc123.c2.kafka.eu-west-1.amazonaws.com:9098"  # only ever read as text


@pytest.fixture(autouse=True)
def no_session_of_another_test():
    msk_iam._session.cache_clear()


def provider(properties, kafka=None):
    options = faust_options(Settings(kafka=kafka, kafka_properties=properties))
    return options["broker_credentials"].oauth_cb


def test_a_token_is_reused_renewed_early_and_kept_while_its_endpoint_is_down(caplog):
    with TokenEndpoint() as endpoint:
        tokens, began = provider(SASL | endpoint.login()), time.time()

        def after(minutes):
            with time_machine.travel(began + 60 * minutes):
                return asyncio.run(tokens.token())

        first = after(0)
        assert (after(40), endpoint.issued) == (first, 1)
        endpoint.down = True
        assert after(50) == first and "cannot renew" in caplog.text
        with pytest.raises(ConnectionError, match="503"):
            after(61)
        endpoint.down = False
        assert after(62) != first


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sasl.oauthbearer.method", "default"),
        ("sasl.oauthbearer.client.id", ""),
        ("sasl.oauthbearer.token.endpoint.url", "file:///token"),
        ("sasl.oauthbearer.extensions", "cluster"),
        ("sasl.oauthbearer.assertion.file", "assertion.jwt"),
        ("sasl.aws.region", "eu-west-1"),
        ("https.ca.location", "absent.pem"),
        ("compression.type", "brotli"),
    ],
)
def test_what_the_stream_job_cannot_honour_is_refused_by_name(name, value):
    with TokenEndpoint() as endpoint, pytest.raises(RunreelError, match=name):
        provider(SASL | endpoint.login() | {name: value})


def test_extensions_go_with_the_token():
    with TokenEndpoint() as endpoint:
        given = SASL | endpoint.login() | {"sasl.oauthbearer.extensions": "cluster=a=1,pool=b"}
        assert provider(given).extensions() == {"cluster": "a=1", "pool": "b"}


def test_both_clients_get_msk_tokens_signed_by_the_role_for_the_brokers_region(aws, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    given = IAM | {"sasl.aws.role.arn": moto_front.ROLE}
    properties = clients.client_properties(Settings(kafka=MSK, kafka_properties=given))
    assert {k: v for k, v in properties.items() if "sasl" in k} == {"sasl.mechanism": "OAUTHBEARER"}
    first, expiry = properties["oauth_cb"]("")
    assert time.time() < expiry < time.time() + 900
    for token in (first, asyncio.run(provider(given, MSK).token())):
        url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
        query = dict(parse_qsl(url.query))
        key, scope = query["X-Amz-Credential"].split("/", 1)
        assert key != moto_front.KEY and "/eu-west-1/kafka-cluster/" in scope
        assert query["Action"] == "kafka-cluster:Connect"
        signed = [
            each for each in query.items() if each[0] not in ("X-Amz-Signature", "User-Agent")
        ]
        request = query["X-Amz-Date"], "GET", "/", signed, {"host": url.netloc}, b""
        expected = sigv4.signature(moto_front.secret_of(key), scope, *request)
        assert query["X-Amz-Signature"] == expected
    assert len(aws.to("sts")) == 1


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({}, "needs a region"),
        ({"sasl.aws.region": "eu-west-1"}, "no AWS credentials for Kafka"),
        ({"sasl.aws.profile": "absent"}, "absent"),
        ({"security.protocol": "SASL_PLAINTEXT"}, "SASL_SSL"),
        ({"sasl.username": "fleet"}, "sasl.username would have no effect"),
        ({"sasl.mechanism": "PLAIN", "sasl.aws.profile": "x"}, "needs sasl.mechanism to be"),
    ],
)
def test_what_msks_login_lacks_is_named(more, cause):
    with pytest.raises(RunreelError, match=cause):
        clients.client_properties(Settings(kafka="unused", kafka_properties=IAM | more))


def test_msk_without_its_signer_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(RunreelError, match=r"runreel\[msk]"):
        clients.client_properties(Settings(kafka="unused", kafka_properties=IAM))
