"""Tests OIDC authentication and `mcphub login` against a real OpenID provider."""

import base64
import json
import subprocess
import time
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, Request, build_opener, urlopen

import pytest

from harness import INTEROP_DIRECTORY, MCPHUB, NODE_BIN, Sandbox, build_stdio_config, find_free_port


@pytest.fixture(name="oidc_hub")
def start_oidc_hub(sandbox):
    """Starts an OpenID provider and a hub that trusts it, and returns the issuer and the hub's URL."""
    provider_script = INTEROP_DIRECTORY / "servers/openid.js"
    issuer = sandbox.start_server("node", provider_script, ready_pattern=r"issuer is (\S+)/\n")[1]
    address = f"127.0.0.1:{find_free_port()}"
    url = f"http://{address}/mcp"
    sandbox.write_config(
        oidc={"issuer": issuer, "audience": url, "scopes": ["mcp"], "profiles": {"engineers": "all"}},
        profiles={"all": {}},
        servers={"every": build_stdio_config(NODE_BIN / "mcp-server-everything")},
    )
    sandbox.start_server(MCPHUB, "serve", "--listen", address, ready_pattern="listening on")
    return issuer, url


def fetch_service_token(issuer, resource, scope="mcp"):
    form = urlencode({"grant_type": "client_credentials", "resource": resource, "scope": scope}).encode()
    headers = {"Authorization": "Basic " + base64.b64encode(b"service:secret").decode()}
    return json.load(urlopen(Request(f"{issuer}/token", form, headers)))["access_token"]


def get_auth_error(url, token):
    """Returns the message of the 401 response to `token`, or `None` if the hub accepts it."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}).encode()
    try:
        urlopen(Request(url, body, {"Authorization": f"Bearer {token}"})).close()
    except HTTPError as error:
        assert error.code == 401
        return json.load(error)["error"]["message"]
    return None


def test_expired_wrong_audience_and_unsigned_tokens_are_rejected(oidc_hub):
    issuer, url = oidc_hub
    valid_token = fetch_service_token(issuer, url)
    short_lived_token = fetch_service_token(issuer, url, "short-lived")
    assert get_auth_error(url, valid_token) is None
    assert "its audience is not" in get_auth_error(url, fetch_service_token(issuer, "https://other.example/"))
    unsigned_header = base64.urlsafe_b64encode(b'{"alg":"none"} ').decode()
    unsigned_token = f"{unsigned_header}.{valid_token.split('.')[1]}."
    assert "not a signed JWT" in get_auth_error(url, unsigned_token)
    while not (error_message := get_auth_error(url, short_lived_token)):
        time.sleep(0.05)
    assert "has expired" in error_message


def test_login_to_remote_hub_persists_across_token_refreshes(sandbox, oidc_hub, tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("client")) as client_sandbox:
        client_sandbox.write_config(servers={"work": {"url": f"{oidc_hub[1]}/s/every"}})
        argv = [MCPHUB, "login", "work", "--no-browser", "--scope", "mcp short-lived"]
        with subprocess.Popen(
            argv, env=client_sandbox.env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as login_process:
            url_line = next(line for line in login_process.stderr if line.startswith(("  http", "error")))
            callback_page = build_opener(HTTPCookieProcessor()).open(url_line.strip()).read()
            assert b"You are logged in" in callback_page
            assert "Logged in to work" in login_process.stderr.read()

        [logins_path], saved_logins = client_sandbox.home.rglob("logins.json"), set()
        while len(saved_logins) < 3:
            completed = client_sandbox.run_command(MCPHUB, "call", "work__echo", '{"message": "hi"}')
            assert completed.stdout == "Echo: hi\n"
            saved_logins.add(logins_path.read_text())
    assert [agent["name"] for agent in sandbox.run_json_command("stats")["agents"]] == ["oidc:ada"]
