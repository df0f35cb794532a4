import pytest

from tests.support.browser import chromium
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import PATIENCE_SECONDS, wait_until

BUDGETS = {"language": 1, "language/pretrain": 1, "language/eval": 1, "vision": 1}
PEOPLE = {
    "eval0": ("researcher", "language/eval"),
    "vision0": ("researcher", "vision"),
    "language-lead": ("manager", "language"),
    "on-call": ("operator",),
    "audit": ("auditor",),
}


def is_fault(message):
    """An API's refusal is not a fault, nor is the blocked style sheet of Plotly's maps."""
    is_for_maps = "inline style" in message.text and "plotly" in message.location["url"]
    is_refusal = message.text.startswith("Failed to load resource")
    return message.type == "error" and not (is_for_maps or is_refusal)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    config = pretend_config(hosts=1, budgets=BUDGETS)
    with LiveCluster(tmp_path_factory.mktemp("dashboard"), config) as cluster:
        cluster.tokens = {
            user: cluster.client.create_token(user, role=role, budgets=budgets).secret
            for user, (role, *budgets) in PEOPLE.items()
        }
        yield cluster


@pytest.fixture
def submit(cluster):
    def submit(user, script="sleep 1000", **terms):
        return cluster.client.submit(["sh", "-c", script], user=user, folder="/", **terms).id

    yield submit
    for job in cluster.client.jobs():
        cluster.client.cancel(job.id)
    wait_until(lambda: not cluster.client.jobs(), "the jobs to end")


@pytest.fixture
def new_page(browser, cluster):
    """Each page has its own browser profile. No script may fail, or break the content policy."""
    contexts, faults = [], []

    def new_page():
        contexts.append(browser.new_context(base_url=cluster.url))
        contexts[-1].set_default_timeout(PATIENCE_SECONDS * 1000)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: is_fault(message) and faults.append(message.text))
        return page

    yield new_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def sign_in(new_page, cluster):
    """Signs in through the form, with the keyboard alone."""

    def sign_in(user, address="overview"):
        page = new_page()
        page.goto(f"/#{address}")
        page.locator("#token:focus").wait_for()
        page.keyboard.insert_text(cluster.tokens[user])
        page.keyboard.press("Enter")
        page.locator("main h1").wait_for()
        return page

    return sign_in
