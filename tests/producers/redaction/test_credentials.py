"""What is taken for a credential, and what is not."""

import base64
import dataclasses
import json
import random
import time
from collections import OrderedDict
from urllib.parse import quote, urlencode
from xml.sax.saxutils import escape

import pytest
import yaml

from runreel.producers.delivery.packing import Packer
from runreel.producers.redaction import credential_text, credentials, event_redaction, masks
from runreel.producers.redaction.redactor import Redactor
from runreel.replayer.matching.equality import fits
from runreel.schemas import values
from runreel.schemas.events import REDACTED, Http, Step
from runreel.settings import Settings
from tests.kit.model_server import chunk
from tests.kit.runs import step
from tests.producers.redaction import planted
from tests.producers.redaction.planted import SHAPES, TEXTS, core, letters

SECRET = letters("secret")
ID = letters("id")


def in_json(text):
    return json.dumps(text)[1:-1]


SPELLINGS = {
    "plain": lambda text: text,
    "json": in_json,
    "json twice": lambda text: in_json(in_json(text)),
    "go": lambda text: in_json(text).replace("&", "\\u0026").replace("<", "\\u003c"),
    "gson": lambda text: in_json(text).replace("=", "\\u003d").replace("'", "\\u0027"),
    "php": lambda text: in_json(text).replace("/", "\\/"),
    "xml": lambda text: escape(text, {'"': "&quot;", "\n": "&#10;"}),
    "url": lambda text: quote(text, safe=""),
    "url in xml in json": lambda text: in_json(escape(quote(text, safe=""))),
}


def stored(data):
    return event_redaction.body(data, Redactor(Settings()))


def stored_json(tree):
    return json.loads(stored(json.dumps(tree).encode()))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_shape_is_hidden_however_it_is_escaped(spelling):
    spelled = SPELLINGS[spelling]
    for name, credential in SHAPES.items():
        text = spelled(f"Use this:\n{credential} and go on.")
        for kept in stored(text.encode()).decode(), stored_json({"said": text})["said"]:
            assert core(credential) not in kept, name
            assert kept.startswith(spelled("Use this:\n")), name
            assert kept.endswith(spelled(" and go on.")), name


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_only_the_value_is_hidden_after_a_name_in_text(spelling):
    spelled = SPELLINGS[spelling]
    for template in TEXTS:
        text = spelled("It said:\n" + template.replace("@@", SECRET, 1))
        kept = stored_json([text])[0]
        assert SECRET not in kept and stored_json([kept]) == [kept], template
        if "Cookie" not in template and "redis" not in template and "Token @" not in template:
            assert kept == text.replace(SECRET, REDACTED)


FIELDS = [
    {"mcp_servers": [{"name": "shop", "authorization_token": "@@"}]},
    {"tools": [{"type": "mcp", "authorization": "@@"}]},
    {"tools": [{"type": "mcp", "headers": {"Authorization": "@@", "Accept": "text/plain"}}]},
    {"extra_headers": {"X-Shop-Key": "@@"}},
    {"headers": [["Cookie", "@@"], ["Accept", "text/plain"]]},
    {"headers": [{"name": "X-Shop-Key", "value": "@@"}]},
    {"grant_type": "jwt-bearer", "assertion": "@@"},
    {"subjectToken": "@@", "subjectTokenType": "urn:ietf:params:oauth:token-type:jwt"},
    {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": "@@"}}}]},
    {"dataSources": [{"parameters": {"key": "@@", "indexName": "shop"}}]},
    {"client_secret": {"value": "@@", "expires_at": 5}},
    {"domain_secrets": [{"domain": "shop.example", "name": "SHOP", "value": "@@"}]},
    {"auth": {"type": "static_bearer", "token": "@@"}},
    {"authConfig": {"apiKeyConfig": {"apiKeyString": "@@"}}},
    {"litellm_params": {"aws_secret_access_key": "@@", "azure_ad_token": "@@"}},
    {"SecretString": "@@", "Name": "shop"},
    {"Parameter": {"Name": "/shop/db", "Type": "SecureString", "Value": "@@"}},
    {"value": "@@", "id": "https://shop.vault.azure.net/secrets/db/1"},
    {"Item": {"password": {"S": "@@"}, "user": {"S": "ada"}}},
    {"page_access_token": "@@", "client_oauth_token": "@@"},
    {"kind": "Secret", "stringData": {"db": "@@"}},
    {"roleCredentials": {"secretAccessKey": "@@", "sessionToken": "@@", "expiration": 5}},
    {"environment": [{"name": "DB_PASSWORD", "value": "@@"}, {"name": "PORT", "value": "80"}]},
    {"env": {"SHOP_KEY": "@@", "SHOP_TOKEN": "@@", "PWD": "/srv/shop2/releases/20240101"}},
    {"MasterUserPassword": "@@", "token": "@@", "API Key": "@@", "api_keys": ["@@"]},
]


@pytest.mark.parametrize("fields", FIELDS, ids=lambda fields: next(iter(fields)))
def test_only_the_value_of_a_credentials_field_is_hidden(fields):
    given, kept = (json.dumps(fields).replace("@@", value) for value in (SECRET, REDACTED))
    assert stored_json(json.loads(given)) == json.loads(kept)
    assert stored_json({"arguments": given}) == {"arguments": kept}
    assert stored_json([json.dumps([given])]) == [json.dumps([kept])]


@dataclasses.dataclass
class Login:
    user: str
    password: object


@pytest.mark.parametrize(
    "made",
    [
        lambda secret: Login("ada", secret),
        lambda secret: Login("ada", secret.encode()),
        lambda secret: OrderedDict(api_key=secret),
        lambda secret: {"headers": [("X-Shop-Key", secret)]},
        lambda secret: f"<Password>{secret}</Password>".encode(),
    ],
)
def test_typed_values_keep_their_types(made):
    assert stored(values.encode(made(SECRET)).data) == values.encode(made(REDACTED)).data


def test_a_form_loses_its_credentials_and_nothing_else():
    form = {"grant_type": "authorization_code", "scope": "a b", "PaginationToken": ID}
    names = ("code", "code_verifier", "client_assertion", "SAMLAssertion", "user[password]")
    given, kept = (urlencode(form | dict.fromkeys(names, v)).encode() for v in (SECRET, REDACTED))
    assert stored(given) == kept


def test_a_mask_has_the_form_of_what_it_hides():
    from google.auth import jwt

    kept = stored_json(
        {
            "SecretBinary": planted.encoded("abc" * 9),
            "authorizationToken": planted.encoded(f"AWS:{SECRET}"),
            "SecretString": json.dumps({"user": "ada", "pin": 1234}),
            "id_token": SHAPES["jwt"],
        }
    )
    assert base64.b64decode(kept["SecretBinary"], validate=True).decode() == REDACTED
    assert base64.b64decode(kept["authorizationToken"]).decode().split(":") == [REDACTED] * 2
    assert json.loads(kept["SecretString"]) == {"user": REDACTED, "pin": 0}
    assert jwt.decode(kept["id_token"], verify=False)["exp"] > time.time()
    assert stored_json(kept) == kept


def test_what_a_field_gave_away_is_hidden_before_and_after_it_but_a_word_is_not():
    events = [
        step(1, result=f"try {SECRET} on postgres"),
        step(2, arguments={"password": SECRET, "old_password": "postgres"}),
        step(3, result=f"{SECRET} opens postgres"),
    ]
    first, _, last = Packer("run", Settings()).prepared(events)
    assert json.loads(first.response) == f"try {REDACTED} on postgres"
    assert json.loads(last.response) == f"{REDACTED} opens postgres"


@pytest.mark.parametrize("frame", ["data: %s\n\n", "%s\n"])
@pytest.mark.parametrize("text", [SHAPES["github"], json.dumps({"password": SECRET})])
def test_a_credential_that_is_split_over_a_stream_is_hidden_with_no_rules(frame, text):
    pieces = [
        (frame % json.dumps(chunk({"content": text[at : at + 3]}))).encode()
        for at in range(0, len(text), 3)
    ]
    http = Http(method="POST", url="http://model.example/", status=200)
    sent = Step(source="a", seq=1, kind="http", name="POST model.example/", http=http)
    sent = dataclasses.replace(sent, response=b"".join(pieces), pieces=list(map(len, pieces)))
    kept = event_redaction.redact_event(sent, Redactor(Settings())).response_pieces()
    chunks = [json.loads(piece.removeprefix(b"data: ")) for piece in kept]
    said = "".join(each["choices"][0]["delta"]["content"] for each in chunks)
    assert said in (REDACTED, json.dumps({"password": REDACTED}))


ORDINARY = [
    {"max_tokens": 100, "prompt_cache_key": ID, "idempotency_key": ID, "token_type": "Bearer"},
    dict.fromkeys(("NextToken", "nextPageToken", "page_token", "continuation_token"), ID),
    dict.fromkeys(("PaginationToken", "ClientToken", "ClientRequestToken", "progressToken"), ID),
    {"key": ID, "value": ID, "Key": f"reports/{ID}.pdf", "public_key": ID},
    {"properties": {"password": {"type": "string", "description": "Theirs", "default": "x"}}},
    {"properties": {"SecretString": {"description": "Theirs", "type": "string"}}},
    {"required": ["password", "username"], "enum": ["api_key", "token"]},
    {"type": "thinking", "signature": planted.encoded(ID * 9), "thoughtSignature": ID * 9},
    {"id": f"call_{ID}", "api_key_id": ID, "SecretId": ID, "sha256": letters(0, 64, planted.HEX)},
    {"logprobs": [{"token": "_REGISTRATION_FAILED", "logprob": -1.0}, {"token": "Hello"}]},
    {"authorization": "approved", "assertion": "total == 12", "credentials": "same-origin"},
    {"has_password": "yes", "password": "", "api_key": "${SHOP_KEY}", "secret": None},
    {"token": "0x" + letters(0, 40, planted.HEX), "eos_token": "<|end|>"},
    'password = input("Password: ")\nclient = Client(api_key=api_key, token=self.authToken)',
    'def login(password: str, secret: bytes = b""): return os.environ["API_KEY"]',
    'if line.startswith("-----BEGIN RSA PRIVATE ' + 'KEY-----"): pass',
    'seen[key]=1; headers["Authorization"] = "Bearer %s" % token; auth=s3_session_auth',
    "Usage: login <user> <password> [--token TOKEN]. Password: required.",
    'Bearer resource_metadata="https://shop.example/.well-known", a bearer responsibility',
    "The basic economy task-management-and-planning-2024 uses sk-learn-for-all-of-its-models.",
    f"https://shop.example:8443/a?pageToken={ID}&q=1 and ssh://git@shop.example/a",
]


@pytest.mark.parametrize("value", ORDINARY, ids=lambda value: str(value)[:30])
def test_what_is_ordinary_is_left_alone(value):
    for given in value, [json.dumps(value)], f"It said {json.dumps(value)}":
        assert stored_json(given) == given


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_an_image_is_left_alone(encode):
    image = encode(random.Random(0).randbytes(300_000)).decode()
    image = image[:50_000] + f"/{SHAPES['aws key id']}/" + image[50_000:]
    assert credential_text.mask_credentials(image) == image
    beside = [image, SHAPES["github"], image]
    assert stored_json(" ".join(beside)) == " ".join([image, REDACTED, image])


def documents(path):
    text = path.read_text()
    if path.suffix == ".yaml":
        for call in yaml.safe_load(text)["interactions"]:
            for side in call["request"], call["response"]:
                body = side.get("parsed_body") or side.get("body")
                body = body.get("string", body) if isinstance(body, dict) else body
                yield body.decode("latin-1") if isinstance(body, bytes) else body
    else:
        yield from map(json.loads, text.splitlines() if path.suffix == ".jsonl" else [text])


def test_nothing_in_the_real_recordings_is_hidden(shared_data):
    suffixes = (".json", ".jsonl", ".traj", ".yaml")
    paths = [path for path in shared_data.rglob("*") if path.suffix in suffixes]
    assert len(paths) >= 20
    for path in paths:
        for document in documents(path):
            untouched = Redactor(Settings()).tree(document) == document
            assert untouched, path


REPEATED = [
    *("token=", "password:", 'secret="', "<Password ", "<Password>", "--token ", "key", "?", "a="),
    *("sk-", " sk-a", "eyJaaaaaaaaaaaa", ".eyJaaaaaaaaaaaa", "://", "://a:", "Bearer ", "basic+"),
    *("\\", "%25", "&amp;", "Cookie: a=", "-----BEGIN PRIVATE " + "KEY-----", "/1//0", "ya29."),
    *("authorization:", "auth ", "\\nAKIA", "SG.", "a", "aB", " "),
]


@pytest.mark.parametrize("size", [8_000, pytest.param(200_000, marks=pytest.mark.long)])
def test_time_grows_with_the_length_and_no_faster(size):
    def seconds(unit, length):
        text, started = unit * (length // len(unit)), time.thread_time()
        credential_text.mask_credentials(text)
        stored(text.encode())
        stored_json({"token": text, "authorization": text, text: text})
        credentials.redact_url("http://a/?" + text)
        return time.thread_time() - started

    for unit in REPEATED:
        short, long = seconds(unit, size // 8), seconds(unit, size)
        assert long < 30 * short + 0.05, unit  # the square would be 64 times


@pytest.mark.parametrize(
    ("host", "issues"),
    [
        ("vpce-0a1-b2c.sts.eu-west-1.vpce.amazonaws.com", True),
        ("sts-fips.us-east-1.amazonaws.com", True),
        ("sts.eu-west-1.api.aws", True),
        ("sts.cn-north-1.amazonaws.com.cn", True),
        ("sts.us-gov-west-1.amazonaws.com", True),
        ("portal.sso-fips.us-gov-east-1.api.aws", True),
        ("sts.mtls.googleapis.com", True),
        ("login.microsoftonline.us", True),
        ("sts.amazonaws.com.shop.example", False),
        ("bedrock-runtime.us-east-1.amazonaws.com", False),
        ("oidc.s3.eu-west-1.amazonaws.com", False),
    ],
)
def test_credential_services_are_known_on_every_kind_of_endpoint(host, issues):
    assert credentials.issues_credentials(host) is issues


def test_a_mask_fits_a_long_credential_but_not_the_text_after_it():
    for value in (letters(0, 9000), SHAPES["pem"], SHAPES["long jwt"]):
        assert fits(f"use {REDACTED} now", f"use {value} now")
        assert not fits(f"use {REDACTED} now", f"use {value} or else now")
    assert fits(masks.JWT, "placeholder")
    assert not fits(f"use {REDACTED}", f"use {SHAPES['github']} twice")
    assert not fits("use it twice", f"use {REDACTED}")
