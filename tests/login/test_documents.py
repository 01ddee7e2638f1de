"""Fetching a client's document. A stub resolves all names, and only loopback is ever reached."""

import datetime
import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_asgi.oauth.site import documents
from tests.login.actors import CALLBACK, text_of

HOST = "client.example"


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={HOST}"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), False)
    pem, format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, format, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        self.send_response(server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Cache-Control", "public, max-age=600")
        self.end_headers()
        with suppress(OSError):
            while server.drips:
                self.wfile.write(b" ")
                time.sleep(0.05)
            self.wfile.write(server.body or json.dumps(server.document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """An HTTPS server on loopback, to which every name resolves. It counts as public."""
    write_certificate(certificate := tmp_path / "certificate.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://{HOST}:{server.server_port}/client.json"
        server.document = {"client_id": server.url, "client_name": "A", "redirect_uris": [CALLBACK]}
        server.status, server.body, server.drips = 200, b"", False
        server.requests, server.lookups = [], []

        def resolve(host, port, **_):
            server.lookups.append(host)
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", server.server_address)]

        server.is_public = documents.is_public
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        monkeypatch.setattr(documents, "is_public", lambda address: address == "127.0.0.1")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.drips = False
        server.shutdown()


def consent(site, url):
    return site.app(client_id=url).consent_page(site.customer)


def test_a_document_is_fetched_once_with_one_lookup_and_then_cached(site, publisher, skip_ahead):
    app = site.app(client_id=publisher.url)
    assert f"Published by {HOST}" in text_of(app.consent_page(site.customer))
    assert site.whoami(app.log_in(site.customer))["user"] == "customer"
    assert (publisher.requests, publisher.lookups) == (["/client.json"], [HOST])
    publisher.document["client_name"] = "Renamed"
    skip_ahead(601)
    assert "Renamed wants" in text_of(app.consent_page(site.customer))


def test_the_last_good_document_serves_in_an_outage_but_not_once_withdrawn(
    site, publisher, skip_ahead
):
    consent(site, publisher.url)
    for publisher.status, expected in ((503, 200), (404, 400)):
        skip_ahead(601)
        assert consent(site, publisher.url).status_code == expected


def test_a_document_that_has_left_the_store_is_fetched_again(site, publisher, skip_ahead):
    consent(site, publisher.url)
    skip_ahead(8 * 24 * 3600)
    assert consent(site, publisher.url).status_code == 200


def test_strangers_cannot_cause_a_fetch_and_users_only_some(site, publisher):
    app = site.app(client_id=publisher.url)
    assert app.consent_page(site.browser()).status_code == 401
    assert app.redeem("code").json()["error"] == "invalid_client"
    assert publisher.lookups == []
    statuses = [consent(site, f"{publisher.url}?{n}").status_code for n in range(21)]
    assert (statuses[-2:], len(publisher.requests)) == ([400, 429], 20)


def test_a_name_that_leads_to_loopback_is_not_connected_to(site, publisher, monkeypatch):
    monkeypatch.setattr(documents, "is_public", publisher.is_public)
    assert "cannot be fetched" in text_of(consent(site, publisher.url))
    assert (publisher.lookups, publisher.requests) == ([HOST], [])


def test_which_addresses_count_as_public():
    """This only classifies text, and opens no connection."""
    private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1"
    private += " 240.0.0.1 :: ::1 fe80::1%1 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1"
    private += " 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::1 2001::1"
    assert list(filter(documents.is_public, private.split())) == []
    assert all(map(documents.is_public, ["93.184.216.34", "2606:2800:220:1::1"]))


@pytest.mark.parametrize(
    "url",
    [
        f"http://{HOST}/client.json",
        f"https://{HOST}",
        f"https://user@{HOST}/client.json",
        f"https://{HOST}/a/../client.json",
        f"https://{HOST}/client.json#part",
        f"https://{HOST}/a b",
        f"https://{HOST}:99999/client.json",
    ],
)
def test_only_a_plain_https_url_names_a_document(site, publisher, url):
    assert (consent(site, url).status_code, publisher.lookups) == (400, [])


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"status": 302}, "status 302"),
        ({"body": b" " * 40_000}, "over 32768 bytes"),
        ({"body": b"[" * 30_000}, "not a JSON object"),
        ({"body": b'{"client_id": "https://other.example/a"}'}, "another client_id"),
        ({"drips": True}, "cannot be fetched"),
    ],
)
def test_a_bad_answer_is_refused(site, publisher, monkeypatch, changes, reason):
    monkeypatch.setattr(documents, "FETCH_SECONDS", 1 if "drips" in changes else 5)
    vars(publisher).update(changes)
    assert reason in text_of(consent(site, publisher.url))
    assert publisher.requests == ["/client.json"]


def test_the_certificate_must_fit_the_name(site, publisher):
    assert consent(site, publisher.url.replace(HOST, "other.example")).status_code == 400
    assert (publisher.lookups, publisher.requests) == (["other.example"], [])


def test_a_document_must_be_usable_without_a_secret(site, publisher):
    publisher.document["token_endpoint_auth_method"] = "private_key_jwt"
    assert 'auth method "none"' in text_of(consent(site, publisher.url))


@pytest.mark.parametrize("change", [{"client_name": None}, {"client_secret": "public"}])
def test_a_document_has_a_name_and_no_secret(site, publisher, change):
    publisher.document |= change
    assert "a client_name, and no client_secret" in text_of(consent(site, publisher.url))
