"""Nothing here listens beyond loopback: other addresses are only named, to an app in this process."""

import ssl
import subprocess

import pytest
from commands import petgate
from fastapi.testclient import TestClient

from petgate.errors import BadInput
from petgate.registry.store import Store
from petgate.serving.app import create_app
from petgate.serving.guard import Access

TOKEN = "0123456789abcdef0123"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "site.example"}, 400),
        ({"Host": "localhost.site.example"}, 400),
        ({"Host": "localhost:8000@site.example"}, 400),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:8001"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_only_the_servers_own_page_can_drive_it(client, nac, headers, status):
    reply = client.post("/v1/correct", files={"scan": nac}, headers=headers)
    assert (reply.status_code, reply.headers["Cache-Control"]) == (status, "no-store")
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize(
    ("options", "token", "cause"),
    [
        ("--host 0.0.0.0", None, "needs a token"),
        ("--host ::", None, "needs a token"),
        ("--host 192.0.2.7", None, "needs a token"),
        ("--name pet.example", None, "needs a token"),
        ("--host 0.0.0.0", "", "20 or more"),
        ("--host 0.0.0.0", "secret", "20 or more"),
        ("--host pet.example", TOKEN, "not an IP address"),
        ("--name https://pet.example", TOKEN, "not a host name"),
    ],
)
def test_serve_does_not_open_up_without_a_good_token(tmp_path, monkeypatch, options, token, cause):
    monkeypatch.delenv("PETGATE_TOKEN", raising=False)
    if token is not None:
        monkeypatch.setenv("PETGATE_TOKEN", token)
    result = petgate("serve", *options.split(), cwd=tmp_path)  # no workspace, so it could never listen
    assert (result.status, cause in result.text, "secret" in result.text) == (2, True, False)


def test_with_a_token_only_the_empty_page_and_the_description_are_open(promoted, nac):
    app = create_app(Store(promoted), access=Access("0.0.0.0", ["PET.example"], TOKEN))
    client = TestClient(app, base_url="http://192.0.2.7:8000")
    for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}4", f"Basic {TOKEN}", "Bearer é"):
        headers = {"Authorization": wrong.encode()}
        replies = [
            client.get(path, headers=headers) for path in ("/health", "/v1/models", f"/x?token={TOKEN}")
        ]
        replies.append(client.post("/v1/correct", files={"scan": nac}, headers=headers))
        assert {(reply.status_code, reply.headers["WWW-Authenticate"]) for reply in replies} == {
            (401, "Bearer")
        }
    assert client.get("/").status_code == 200
    assert "HTTPBearer" in client.get("/openapi.json").json()["components"]["securitySchemes"]
    assert client.post("/v1/correct", files={"scan": nac}, headers=BEARER).status_code == 200
    for host, status in (("pet.example", 200), ("site.example", 400), ("192.0.2.8", 400)):
        assert client.get("/health", headers=BEARER | {"Host": host}).status_code == status
    assert client.get("/health", headers=BEARER | {"Origin": "http://site.example"}).status_code == 403


def test_a_certificate_gives_https_and_half_of_one_is_bad_input(promoted, serve, tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True)
    (tmp_path / "both").write_text((tmp_path / "cert").read_text() + (tmp_path / "key").read_text())
    trust = ssl.create_default_context(cafile=tmp_path / "cert")
    assert serve(promoted, certificate=tmp_path / "both", verify=trust).get("/health").status_code == 200
    with pytest.raises(BadInput, match="with its private key"):
        serve(promoted, certificate=tmp_path / "cert")
