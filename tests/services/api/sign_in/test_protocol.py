"""What a sign-in makes of each thing that a provider may do."""

import base64
import hashlib
import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.api import Caller
from tests.support.oidc import FORM, call, code_for, provider_process


def signed_token(issuer, **asked):
    """The provider's answer to a sign-in that differs from Tenure's in these parameters."""
    url = f"{issuer}/oauth2/authorize?{urlencode(asked)}"
    form = asked | {"grant_type": "authorization_code", "client_secret": "hush"}
    body = urlencode(form | {"code": code_for(url, "ada")})
    return json.loads(call(f"{issuer}/oauth2/token", "POST", body, FORM)[1])


async def refusal_of_other_token(site, issuer, **changes):
    start = await site.stranger.post("sign-in/begin")
    other = signed_token(issuer, **dict(parse_qsl(urlsplit(start["url"]).query)) | changes)
    site.provider.rewrite = lambda _: other
    body = {"code": code_for(start["url"], "ada"), "verifier": start["verifier"]}
    try:
        return await site.stranger.refusal(401, "POST", "sign-in/finish", body)
    finally:
        site.provider.rewrite = lambda answer: answer


async def test_a_sign_in_begins_at_one_api_and_ends_at_another(either_site, keyring):
    site, lab = either_site, either_site.lab
    start = await site.stranger.post("sign-in/begin")
    *_, url = await lab.start_api(keyring=keyring)
    body = {"code": code_for(start["url"], "ada"), "verifier": start["verifier"]}
    token = await Caller(lab.session, url, None).post("sign-in/finish", body)
    me = await Caller(lab.session, lab.url, token["secret"]).get("tokens/self")
    assert (me["user"], me["role"], me["signed_in"]) == ("ada", "researcher", True)
    assert token["budgets"] == ["vision"]

    digest = hashlib.sha256(site.provider.asked[0]["code_verifier"].encode()).digest()
    challenge = dict(parse_qsl(urlsplit(start["url"]).query))["code_challenge"]
    assert challenge == base64.urlsafe_b64encode(digest).decode().rstrip("=")


async def test_an_id_token_that_is_not_for_this_sign_in_is_refused(site, monkeypatch):
    issuer = site.provider.issuer
    assert "another issuer" in await refusal_of_other_token(site, site.provider.target)
    assert "another audience" in await refusal_of_other_token(site, issuer, client_id="wiki")
    assert "another sign-in" in await refusal_of_other_token(site, issuer, nonce="earlier")

    def unsigned(answer):
        header = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")
        return answer | {"id_token": f"{header}.{answer['id_token'].split('.')[1]}."}

    site.provider.rewrite = unsigned
    assert "is not signed" in await site.refusal(401)
    site.provider.rewrite = lambda answer: answer

    in_two_hours = SimpleNamespace(time=lambda: time.time() + 7200)
    monkeypatch.setattr("joserfc._rfc7519.claims.time", in_two_hours)
    assert "has expired" in await site.refusal(401)
    assert [each["user"] for each in await site.lab.admin.get("tokens")] == ["admin"]


async def test_a_code_works_once_and_only_for_whoever_began(site):
    async def refusal(body, status=401):
        return await site.stranger.refusal(status, "POST", "sign-in/finish", body)

    first, second, third = [await site.begin() for _ in range(3)]
    await site.stranger.post("sign-in/finish", first)
    assert "used already" in await refusal(first)
    assert "A code works once" in await refusal(second | {"code": first["code"]})
    assert "another sign-in" in await refusal(second | {"code": third["code"]})
    assert "copy all of it" in await refusal(second | {"code": "a b\N{SNOWMAN}"}, 400)


async def test_a_new_key_is_fetched_and_the_old_one_is_no_longer_trusted(site, tmp_path):
    ada = await site.sign_in()
    start = await site.stranger.post("sign-in/begin")
    of_old_key = signed_token(site.provider.issuer, **dict(parse_qsl(urlsplit(start["url"]).query)))
    with provider_process(tmp_path / "log") as site.provider.target:
        site.set_user("ada", "cv")
        await site.sign_in()
        site.provider.rewrite = lambda _: of_old_key
        body = {"code": code_for(start["url"], "ada"), "verifier": start["verifier"]}
        assert "is not signed" in await site.stranger.refusal(401, "POST", "sign-in/finish", body)
    await ada.get("me")


async def test_a_provider_that_is_down_or_set_up_wrongly_is_named(site, monkeypatch):
    body = await site.begin()
    site.provider.is_down = True
    assert "does not answer" in await site.stranger.refusal(503, "POST", "sign-in/finish", body)
    site.provider.is_down = False
    await site.stranger.post("sign-in/finish", body)

    monkeypatch.delenv("TENURE_OIDC_CLIENT_SECRET")
    assert "TENURE_OIDC_CLIENT_SECRET is wrong" in await site.refusal(503)
    await site.configure(issuer=site.provider.issuer + "/")
    refusal = await site.stranger.refusal(503, "POST", "sign-in/begin")
    assert f"its issuer is '{site.provider.issuer}'" in refusal
