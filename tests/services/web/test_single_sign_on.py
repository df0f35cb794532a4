"""Chromium and `tenure login` sign in to a real cluster at a real provider."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.live import TENURE, LiveCluster, pretend_config
from tests.support.oidc import Provider, provider_process
from tests.support.waiting import PATIENCE_SECONDS, wait_until

SETTINGS = """
[queues.lab]
member_groups = ["researchers"]

[sign_in]
issuer = "{issuer}"
client_id = "tenure"
url = "{url}"
check_every = "1s"
"""


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    log = tmp_path_factory.mktemp("provider") / "log"
    with provider_process(log) as address, Provider(address) as provider:
        for name in ("ada", "bo"):
            provider.set_user(name, preferred_username=name, groups=["researchers"])
        yield provider


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, provider):
    folder, secret = tmp_path_factory.mktemp("sign-on"), {"TENURE_OIDC_CLIENT_SECRET": "hush"}
    with LiveCluster(folder, pretend_config(), env=secret) as cluster:
        settings = SETTINGS.format(issuer=provider.issuer, url=cluster.url)
        cluster.config_file.write_text(pretend_config() + settings)
        cluster.tenure("apply", cluster.config_file, "--yes")
        yield cluster


@pytest.fixture
def page(new_page):
    """The provider's own page names a style sheet on the internet, which is not fetched."""
    page = new_page()
    page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
    return page


def sign_in_at_provider(page, subject):
    page.get_by_placeholder("sub").fill(subject)
    page.get_by_role("button", name="Authorize").click()


def test_a_browser_signs_in_and_out(cluster, page):
    page.goto("/#hosts")
    page.get_by_role("button", name="Use single sign-on").click()
    page.get_by_role("button", name="Deny").click()
    expect(page.locator("#notice")).to_contain_text("the provider did not sign you in")

    page.goto("/#hosts")
    page.get_by_role("button", name="Use single sign-on").click()
    sign_in_at_provider(page, "ada")
    expect(page.locator("#viewer")).to_contain_text("ada researcher")
    assert page.url == f"{cluster.url}/#hosts"

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#single-sign-on")).to_be_visible()
    (token,) = [each for each in cluster.client.tokens(ended=True) if each.user == "ada"]
    assert token.revoked_by == "ada"

    page.goto("/callback?code=of-someone-else&state=browser.x")
    expect(page.locator("#notice")).to_contain_text("did not begin in this tab")


def test_a_terminal_signs_in_and_its_job_outlasts_an_outage_and_its_owner(
    cluster, provider, page, tmp_path
):
    laptop, pipe = {"TENURE_HOME": str(tmp_path / "laptop")}, subprocess.PIPE
    command, env = [TENURE, "login", cluster.url, "--sso"], cluster.env | laptop
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as login:
        page.goto(login.stdout.readline())
        sign_in_at_provider(page, "bo")
        expect(page.locator("#code")).to_be_visible()
        said, _ = login.communicate(page.locator("#code").input_value(), PATIENCE_SECONDS)
    assert said == f"You are bo (researcher) at {cluster.url}, in lab.\n"

    provider.is_down = True
    wait_until(lambda: "does not answer" in cluster.up.output, "a check to fail")
    cluster.tenure("token", "renew", env=laptop)
    script = "echo ${TENURE_OIDC_CLIENT_SECRET:-unset}; until [ -e go ]; do sleep 0.1; done"
    job = cluster.submit("--gpus", "1", "--", "sh", "-c", script, env=laptop)

    provider.end_sessions("bo")
    provider.is_down = False
    wait_until(lambda: "bo" not in [each.user for each in cluster.client.tokens()], "bo to go")
    assert "tenure login" in cluster.refusal("jobs", env=laptop)
    (cluster.folder / "go").touch()
    assert len(cluster.await_state(job, "succeeded")["runs"]) == 1
    assert cluster.output(job) == "unset\n"

    trail = [each["reason"] for each in cluster.decisions() if "token" in each["type"]]
    assert trail[-4] == "made by bo: signed in at a terminal"
    assert trail[-1] == "revoked: the provider no longer vouches for its owner"
    assert cluster.tenure("token", "list").stdout.splitlines()[-1].count("revoked") == 1
