"""An authorization server on loopback that approves everything, and counts what it is asked."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer:
    def __init__(self):
        self.keys, self.published = {}, {}
        self.add_key("first")
        self.metadata_path = "/.well-known/oauth-authorization-server"
        self.overrides = {}  # Bodies by path. None is a 500, and a string is where to redirect.
        self.answering = threading.Event()
        self.answering.set()
        self.fetches = 0
        self.authorizations = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def add_key(self, kid, key=None, algorithm="ES256", **fields):
        self.keys[kid] = key = key or new_key()
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.published[kid] = public | {"kid": kid} | fields

    def token(self, aud, /, kid="first", key=None, algorithm="ES256", typ="JWT", **claims):
        """A claim given as None is left out."""
        usual = {"iss": self.url, "aud": aud, "sub": "customer", "scope": "read"}
        claims = usual | {"exp": time.time() + 600} | claims
        payload = json.dumps({k: v for k, v in claims.items() if v is not None}).encode()
        headers = {"typ": typ} | ({"kid": kid} if kid else {})
        return jwt.api_jws.encode(payload, key or self.keys[kid], algorithm, headers)

    def answer(self, path, query, body):
        if path == "/keys":
            self.fetches += 1
            self.answering.wait(30)
        if isinstance(self.overrides.get(path), str):
            return 302, self.overrides[path]
        if path in self.overrides:
            return (500 if self.overrides[path] is None else 200), self.overrides[path]
        if path == "/keys":
            return 200, {"keys": list(self.published.values())}
        if path == self.metadata_path:
            return 200, self.metadata()
        if path == "/register":
            return 201, json.loads(body) | {"client_id": "client"}
        if path == "/authorize":
            self.authorizations.append(query)
            back = {"code": len(self.authorizations), "state": query["state"], "iss": self.url}
            return 302, f"{query['redirect_uri']}?{urlencode(back)}"
        if path == "/token":
            asked = self.authorizations[int(dict(parse_qsl(body))["code"]) - 1]
            token = self.token(asked["resource"], scope=asked["scope"])
            return 200, {"access_token": token, "token_type": "Bearer", "scope": asked["scope"]}
        return 404, {}

    def metadata(self):
        return {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/register",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
            "authorization_response_iss_parameter_supported": True,
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        status, content = self.server.issuer.answer(url.path, dict(parse_qsl(url.query)), body)
        self.send_response(status)
        if status == 302:
            self.send_header("Location", content)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if isinstance(content, Iterator):
            with suppress(ConnectionError):
                self.wfile.writelines(content)
        else:
            self.wfile.write(content if type(content) is bytes else json.dumps(content).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
