"""A token endpoint for the client credentials grant (RFC 6749, section 4.4)."""

import base64
import json
import time

from werkzeug.wrappers import Response

from tests.kit.servers.loopback import Loopback

CLIENT, SECRET = "fleet", "secret-of-kafka"


def unsigned_token(seconds, scope="kafka"):
    """A JWT of the kind that Kafka's own validator takes."""
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": CLIENT, "iat": now, "exp": now + seconds, "scope": scope}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return "".join(part.decode().rstrip("=") + "." for part in encoded)


class TokenEndpoint(Loopback):
    seconds, issued, down = 3600, 0, False

    def login(self):
        return {
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"{self.url}/token",
            "sasl.oauthbearer.client.id": CLIENT,
            "sasl.oauthbearer.client.secret": SECRET,
            "sasl.oauthbearer.scope": "kafka",
        }

    def answer(self, request):
        login, grant = request.authorization, request.form.get("grant_type")
        if self.down:
            return Response(status=503)
        if (login.username, login.password, grant) != (CLIENT, SECRET, "client_credentials"):
            return Response('{"error": "invalid_client"}', 401, mimetype="application/json")
        self.issued += 1
        token = unsigned_token(self.seconds, request.form.get("scope", "none"))
        answer = {"access_token": token, "token_type": "Bearer", "expires_in": self.seconds}
        return Response(json.dumps(answer), mimetype="application/json")
