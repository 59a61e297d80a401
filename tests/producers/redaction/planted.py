"""Made-up credentials. They are put together here, so that no secret scanner flags the source."""

import base64
import json
import random
import string

MIXED, HEX, UPPER = string.ascii_letters + string.digits, "0123456789abcdef", "ABCDEFGHJK234567"


def letters(seed, count=32, alphabet=MIXED):
    return "".join(random.Random(str(seed)).choices(alphabet, k=count - 1)) + "7"


def encoded(text, url=False):
    if url:
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")
    return base64.b64encode(text.encode()).decode()


def jwt(seed, size=40):
    parts = {"alg": "RS256"}, {"sub": letters(seed, size), "exp": 4_000_000_000}
    return ".".join([*(encoded(json.dumps(part), url=True) for part in parts), letters(seed, 86)])


def pem(seed, kind="RSA "):
    lines = [letters((seed, n), 64, MIXED + "+/") for n in range(26)]
    begin, end = (f"-----{edge} {kind}PRIVATE " + "KEY-----" for edge in ("BEGIN", "END"))
    return "\n".join([begin, *lines, end])


def shapes(seed):
    """Each is known wherever it stands, and ends in what is secret."""

    def key(*prefix, count=40, alphabet=MIXED):
        return "".join(prefix) + letters((seed, prefix), count, alphabet)

    return {
        "openai": key("sk", "-proj-", count=150),
        "openai realtime": key("ek", "_", count=32, alphabet=HEX),
        "anthropic": key("sk", "-ant-api03-", count=95),
        "groq": key("gsk", "_", count=52),
        "xai": key("xai", "-", count=80),
        "perplexity": key("pplx", "-", count=48),
        "hugging face": key("hf", "_", count=34),
        "replicate": key("r8", "_", count=37),
        "nvidia": key("nvapi", "-", count=64),
        "tavily": key("tvly", "-dev-", count=32),
        "langsmith": key("lsv2", "_pt_", alphabet=HEX),
        "aws key id": key("AK", "IA", count=16, alphabet=UPPER),
        "aws session": key("IQoJb3Jp", "Z2luX2Vj", count=900, alphabet=MIXED + "+/"),
        "bedrock": key("bedrock-api", "-key-", count=400),
        "google key": key("AI", "za", count=35),
        "google access": key("ya", "29.", count=200),
        "google refresh": key("1/", "/0", count=100),
        "google client": key("GOC", "SPX-", count=28),
        "github": key("gh", "p_", count=36),
        "github fine-grained": key("github", "_pat_", count=82),
        "gitlab": key("gl", "pat-", count=20),
        "npm": key("npm", "_", count=36),
        "pypi": key("pypi", "-AgE", count=150),
        "slack": key("xox", "b-1234567890-", count=24),
        "slack webhook": key("https://hooks.slack", ".com/services/T01/B01/", count=24),
        "telegram": key("https://api.telegram.org/bot123456789", ":AA", count=33),
        "stripe": key("sk", "_live_", count=24),
        "stripe webhook": key("wh", "sec_", count=32),
        "sendgrid": key("SG", ".", letters(seed, 22), ".", count=43),
        "vault": key("hv", "s.", count=90),
        "databricks": key("da", "pi", count=32, alphabet=HEX),
        "jwt": jwt(seed),
        "long jwt": jwt((seed, 1), 6000),
        "pem": pem(seed),
        "openssh": pem((seed, 1), "OPENSSH "),
        "bearer": key("Bearer "),
        "basic": "Basic " + encoded("ada:" + letters((seed, "basic"))),
        "postgres": key("postgresql://ada:") + "@db",
        "azure storage": key("AccountName=shop;Account", "Key=", count=86) + "==",
        "odbc": key("Server=db;Uid=ada;Pwd="),
        "s3 presigned": key("https://s3.example/a?X-Amz-Expires=60&X-Amz-Signature=", alphabet=HEX),
        "azure sas": key("https://blob.example/a?sv=2024&sig="),
    }


def core(credential):
    """A stretch of its secret part that no escaping changes."""
    words = "".join(c if c.isalnum() else " " for c in credential).split()
    return [word for word in words if len(word) >= 16][-1][-16:]


SHAPES = shapes(0)
TEXTS = [
    "<SecretAccessKey>@@</SecretAccessKey>",
    '<wsse:Password Type="text">\n  @@\n</wsse:Password>',
    "<SessionToken><![CDATA[@@]]></SessionToken>",
    '<login user="ada" password="@@"/>',
    'Error 400: {"client_secret": "@@", "scope": "all"}',
    "KeyError in {'api_key': '@@'}",
    "Client(api_key='@@', retries=2)",
    'os.environ["SHOP_API_KEY"] = "@@"',
    "export DB_PASSWORD=@@\nexport DB_PORT=5432",
    "db:\n  password: @@\n  port: 5432",
    "login --password @@ --verbose",
    "curl -H 'Authorization: Token @@' https://shop.example",
    "GET / HTTP/1.1\r\nX-Api-Key: @@\r\nAccept: */*",
    "Cookie: theme=dark; session=@@",
    "https://shop.example/a?page=2&access_token=@@&next=1",
    "https://shop.example/#access_token=@@&state=1",
    "redis://:@@@cache:6379/0",
    '--b\r\nContent-Disposition: form-data; name="password"\r\n\r\n@@\r\n--b--',
]
"""`@@` is where a credential of no known shape stands."""
