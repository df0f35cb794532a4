"""How quick the dashboard is, on the cluster that TENURE_HOME names. It adds jobs, so use a toy.

python -m tests.support.policy.lab_journal lab --hosts 128 --days 8
TENURE_HOME=lab tenure up --no-local-host &
TENURE_HOME=lab python -m tests.benchmarks.dashboard
"""

import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tenure import Client
from tenure.services.client.home import Home
from tests.support.browser import chromium

LIVE_JOBS = 10_000
REPEATS = 9
PAGES = ("queue", "queue?text=sweep&show=waiting", "hosts", "budgets", "overview")
# From the change of address until the frame that shows the page, with its charts.
TIME_TO_SHOW = """async (address) => {
    const began = performance.now(), frame = () => new Promise(requestAnimationFrame);
    await new Promise((done) => { onhashchange = done; location.hash = address; });
    while (document.querySelector("live-part:empty, time-chart:not(:has(svg))")) await frame();
    await frame();
    return performance.now() - began;
}"""


def fill_queue(client):
    budget = max((each.name for each in client.budgets()), key=lambda name: name.count("/"))
    if (missing := LIVE_JOBS - len(client.jobs())) > 0:
        client.submit(["true"], gpus=8, budget=budget, name="sweep", array=f"1-{missing}")
    print(f"{len(client.jobs()):,} live jobs, {sum(h.gpus for h in client.hosts()):,} GPUs")


def milliseconds(url, token, path):
    began = time.perf_counter()
    asked = urllib.request.Request(f"{url}/{path}", headers={"Authorization": f"Bearer {token}"})
    urllib.request.urlopen(asked).read()
    return (time.perf_counter() - began) * 1000


def time_pages(client, url, token):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto(client.sign_in_link().at(url))
        page.locator("time-chart svg").first.wait_for()
        rounds = [[page.evaluate(TIME_TO_SHOW, each) for each in PAGES] for _ in range(REPEATS)]
    for address, shown in zip(PAGES, zip(*rounds, strict=True), strict=True):
        served = statistics.median(milliseconds(url, token, f"pages/{address}") for _ in shown)
        print(f"{address}: served in {served:.0f} ms, shown in {statistics.median(shown):.0f} ms")


def time_the_past(client, url, token):
    other, meanwhile = client.create_token("watcher", role="auditor").secret, []
    with ThreadPoolExecutor() as pool:
        past = pool.submit(milliseconds, url, token, f"pages/hosts?at={time.time() - 3600:.0f}")
        while not past.done():
            meanwhile.append(milliseconds(url, other, "v1/tokens/self"))
            time.sleep(0.05)
    p50, p99 = (statistics.quantiles(meanwhile, n=100)[each] for each in (49, 98))
    print(f"an hour ago: {past.result() / 1000:.1f} s")
    print(f"other requests meanwhile: p50 {p50:.0f} ms, p99 {p99:.0f} ms")


if __name__ == "__main__":
    home, client = Home.find(), Client()
    url, token = home.url_file.read_text().strip(), home.token_file.read_text().strip()
    fill_queue(client)
    time_pages(client, url, token)
    time_the_past(client, url, token)
