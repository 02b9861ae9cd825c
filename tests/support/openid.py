"""An OpenID provider on loopback: `oidc-provider-mock`, with the check of PKCE that it lacks."""

import logging
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import flask
import oidc_provider_mock
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

SECRET = {"OIDC_SECRET": "the tests' client secret"}


def _id_token_claims(grant, client):
    config = grant.get_jwt_config(None)
    return {"iss": config["iss"], "exp": int(time.time()) + config["exp"] - flask.g.seconds_behind}


# oidc-provider-mock 0.3.4 uses parts of authlib's server side that 1.10 has renamed. The console uses none of them.
OpenIDCode.get_client_claims = _id_token_claims
OpenIDCode.resolve_client_private_key = lambda grant, client: grant.get_jwt_config(None)["key"]
FlaskOAuth2Request.redirect_uri = property(lambda request: request.payload.redirect_uri)
FlaskOAuth2Request.data = property(lambda request: request.payload.data)


class OpenIdProvider:
    """While `is_down`, it answers 503. Its ID tokens expire `seconds_behind` early. It counts `refreshes`."""

    def __init__(self, token_age_s, refresh_tokens):
        self.is_down, self.seconds_behind, self.refreshes, self._challenges = False, 0, 0, {}
        self.app = oidc_provider_mock.init_app(
            flask.Flask("oidc_provider_mock"),
            require_nonce=True,
            issue_refresh_token=refresh_tokens,
            access_token_max_age=timedelta(seconds=token_age_s),
        )
        self.app.before_request(self._before)
        self.app.after_request(self._after)
        self.server = make_server("127.0.0.1", 0, self.app, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def _before(self):
        form, flask.g.seconds_behind = flask.request.form, self.seconds_behind
        if self.is_down:
            return "down", 503
        self.refreshes += form.get("grant_type") == "refresh_token"
        if "code" in form and self._challenges.get(form["code"]) != create_s256_code_challenge(form["code_verifier"]):
            return {"error": "invalid_grant", "error_description": "wrong verifier"}, 400
        return None

    def _after(self, response):
        for code in parse_qs(urlsplit(response.headers.get("location", "")).query).get("code", ()):
            self._challenges[code] = flask.request.args["code_challenge"]
        # Its pages link to a style sheet on the internet, which a browser must not fetch.
        response.headers["Content-Security-Policy"] = "default-src 'none'"
        return response

    def settings(self, **more):
        roles = {"claim": "groups", "map": {"ap-leads": "finance", "ap-clerks": "worker"}}
        return {"issuer": self.url, "client_id": "interlock", "secret_env": "OIDC_SECRET", "roles": roles} | more

    def account(self, subject, *groups, **claims):
        """Creates or replaces an account. Its address is `<subject>@example.com` unless `claims` has another."""
        claims = {"email": f"{subject}@example.com", "email_verified": True, "groups": groups} | claims
        assert self.app.test_client().put(f"/users/{subject}", json=claims).status_code == 204

    def revoke_tokens(self, subject):
        assert self.app.test_client().post(f"/users/{subject}/revoke-tokens").status_code == 204

    def authorize(self, url, **form):
        """Does what a person does at the provider's page, and returns the address that it sends them back to."""
        return self.app.test_client().post(url, data=form).headers["location"]


@contextmanager
def openid_provider(token_age_s=3600, refresh_tokens=True):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    provider = OpenIdProvider(token_age_s, refresh_tokens)
    threading.Thread(target=provider.server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield provider
    finally:
        provider.server.shutdown()
