"""Each role does its work in a real browser, on a live cluster with one host of 8 GPUs."""

import http.server
import threading
import time
import urllib.error
import urllib.request
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tenure.schemas.usage import PastUse
from tests.support.waiting import wait_until

HOSTILE = "<img src=x onerror=alert(1)>\"'><b id=planted>{{7*7}}</b>"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def change(page, title, **fields):
    """Fills in one of a budget's forms, and gives what the page then says."""
    page.keyboard.press("Escape")
    page.locator("summary", has_text=title).click()
    form = page.get_by_role("form", name=title)
    for name, value in fields.items():
        form.locator(f"[name={name}]").fill(value)
    form.get_by_role("button").click()
    expect(page.locator("#notice")).not_to_be_empty()
    return page.locator("#notice").text_content()


def status_of(url, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def test_the_link_that_up_prints_signs_in_once(cluster, new_page):
    link = cluster.up.await_line("Dashboard: ").split()[1]
    page = new_page()
    page.goto(link)
    expect(page.locator("#viewer")).to_contain_text("admin")
    for metric in ("Availability", "Occupancy", "Impact", "Utilization"):
        expect(page.locator(".figures dt", has_text=metric)).to_be_visible()
    expect(page.locator("#supply .legend")).to_contain_text("Occupancy")
    assert page.url == f"{cluster.url}/"
    assert cluster.token not in cluster.up.output + str(page.context.storage_state())

    latecomer = new_page()
    latecomer.goto(link)
    expect(latecomer.locator("#notice")).to_contain_text("the link has been used")
    latecomer.goto(cluster.tenure("dashboard", "eval0").stdout.strip())
    expect(latecomer.locator("#viewer")).to_contain_text("eval0")


def test_a_chart_is_not_shaded_where_its_values_are_unknown(cluster, new_page):
    values = [1, 1, None, None, None, 1, 1]
    line = {"name": "Held", "values": values, "colour": "soft", "dash": "solid", "filled": True}
    figure = {"times": [*range(60, 480, 60)], "lines": [line], "is_percent": True}
    page = new_page()
    page.goto(cluster.url)
    page.evaluate(
        """figure => {
            const chart = Object.assign(document.createElement("time-chart"), { id: "gappy" });
            chart.setAttribute("figure", JSON.stringify(figure));
            document.body.append(chart);
        }""",
        figure,
    )
    shaded = page.locator("#gappy .scatterlayer .js-fill").evaluate(
        """shade => {
            const { x, y, width, height } = shade.getBBox();
            const at = (part) => new DOMPoint(x + part * width, y + height / 2);
            return [0.1, 0.5, 0.9].map((part) => shade.isPointInFill(at(part)));
        }"""
    )
    assert shaded == [True, False, True]


def test_a_researcher_holds_releases_and_cancels(sign_in, submit, cluster):
    cluster.client.seed([PastUse("vision", "vision0", (8 * 3600,) * 24)])  # It is over its share.
    theirs = submit("vision0", "echo hush; sleep 1000", gpus=8, min_runtime="1h")
    own = submit("eval0", "echo loss 0.25; sleep 1000", gpus=8, min_runtime="1h", name="probe")
    page = sign_in("eval0", "queue")
    row = page.locator(f"#job-{own}")
    expect(row).to_contain_text("queued")
    expect(row.locator("time")).to_be_visible()  # its promise
    expect(page.locator(f"#job-{theirs}").get_by_role("button")).to_have_count(0)
    assert not page.evaluate("'Plotly' in window")

    button(page, f"Hold job {own}").press("Enter")
    expect(row).to_contain_text("held by eval0")
    button(page, f"Release job {own}").press("Enter")
    expect(row).to_contain_text("queued")

    page.keyboard.press("/")
    page.keyboard.type("prob")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.goto(f"/#job?id={theirs}")
    expect(page.locator("#output")).to_contain_text("for its owner")
    expect(page.locator("main")).not_to_contain_text("hush")

    page.goto(f"/#job?id={own}")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, f"Cancel job {own}").click()
    expect(page.locator("main h1")).to_contain_text("cancelled")


def test_output_shows_which_stream_it_is_of_and_where_it_has_a_gap(sign_in, submit, cluster):
    script = "echo out; echo err >&2; until [ -e seen ]; do sleep 0.05; done; kill -9 $PPID"
    job = submit("eval0", f"cd {cluster.folder}; {script}", requeue=False)
    log = sign_in("eval0", f"job?id={job}").get_by_role("log")
    expect(log.locator(".stdout")).to_contain_text("out")
    expect(log.locator(".stderr")).to_have_text("err")
    (cluster.folder / "seen").touch()
    expect(log.locator(".gap")).to_contain_text("run 1 on h-1 is not whole")


def test_a_preemption_appears_live_and_disturbs_no_typing(sign_in, submit):
    victim = submit("eval0", "echo saved; sleep 1000", gpus=8, min_runtime=0)
    owner, operator = sign_in("eval0", f"job?id={victim}"), sign_in("on-call", "host?name=h-1")
    expect(owner.get_by_role("log")).to_contain_text("saved")
    expect(operator.locator("#gpu-0")).to_contain_text("unallocated")
    reason = operator.get_by_label("Reason to drain")
    reason.fill("half a tho")

    claimant = submit("vision0", gpus=8, min_runtime="1h")
    expect(owner.locator("#run-1")).to_contain_text("preempted")
    expect(owner.locator("#decisions")).to_contain_text(f"for job {claimant}")
    expect(operator.locator("#gpu-0")).to_contain_text("vision0")
    expect(reason).to_be_focused()
    expect(reason).to_have_value("half a tho")

    owner.get_by_role("link", name="Overview").click()
    expect(owner.get_by_role("table", name="Latest decisions")).to_contain_text("preempt")


def test_a_budgets_page_draws_its_standing_over_time(sign_in):
    chart = sign_in("language-lead", "budget?name=language").locator("time-chart#standing")
    expect(chart.locator(".legend")).to_contain_text("Standing")
    expect(chart.locator(".scatterlayer .trace")).to_have_count(3)


def test_a_manager_shapes_their_own_subtree(sign_in, cluster):
    def weights():
        return {budget.name: budget.weight for budget in cluster.client.budgets()}

    page = sign_in("language-lead", "budget?name=vision")
    expect(page.locator("main form")).to_have_count(0)
    page.goto("/#budget?name=language")
    change(page, "Create a budget", budget="agents", weight="2", reason="a new project")
    expect(page.locator("summary", has_text="Change the weight")).to_have_count(0)

    page.get_by_role("link", name="agents", exact=True).click()
    change(page, "Change the weight", weight="3", reason="it grew")
    assert weights()["language/agents"] == 3
    assert "nobody is called" in change(page, "Remove people", members="nobody", reason="a slip")
    change(page, "Add people", members="eval0, vision0", reason="they joined")
    expect(page.locator("#people")).to_contain_text("eval0, vision0")

    until = f"{datetime.now() + timedelta(days=7):%Y-%m-%dT%H:%M}"
    change(page, "Plan a deadline week", weight="9", until=until, reason="a paper is due")
    expect(page.locator("#planned")).to_contain_text("in force")
    assert weights()["language/agents"] == 9
    page.get_by_label("Reason to call off").fill("it is in")
    button(page, "Call off").click()
    expect(page.locator("#planned")).to_have_count(0)
    assert weights()["language/agents"] == 3

    change(page, "Move or rename", to="tools", reason="a better name")
    page.get_by_role("link", name="tools", exact=True).click()
    change(page, "Close", reason="it is done")
    expect(page.locator("#history")).to_contain_text("it is done")
    wait_until(lambda: not {"language/agents", "language/tools"} & set(weights()), "it to go")


def test_an_operator_drains_and_undrains(sign_in):
    page = sign_in("on-call", "hosts")
    page.get_by_role("link", name="h-1, ready: 8 free").press("Enter")
    page.get_by_label("Reason to drain").fill("a loud fan")
    page.keyboard.press("Enter")
    expect(page.locator("main h1")).to_contain_text("drained")
    page.go_back()
    expect(page.locator("#attention")).to_contain_text("a loud fan")
    page.go_forward()
    button(page, "Undrain").click()
    expect(page.locator("main h1")).to_contain_text("ready")


def test_an_auditor_reads_all_and_the_past_and_is_offered_no_control(sign_in, submit, cluster):
    job = submit("vision0", "echo hush; sleep 1000", gpus=3, min_runtime="1h")
    page = sign_in("audit", f"job?id={job}")
    expect(page.get_by_role("log")).to_contain_text("hush")
    expect(page.locator("#utilization")).to_contain_text("GPU-hours")
    pages = {"queue": "Queue", "host?name=h-1": "h-1", "budget?name=vision": "vision"}
    for address, heading in pages.items():
        page.goto(f"/#{address}")
        expect(page.locator("main h1")).to_contain_text(heading)
        expect(page.locator("form[data-call]")).to_have_count(0)

    then = int(time.time()) + 1
    wait_until(lambda: time.time() > then + 0.1, "that second to pass")
    cluster.client.cancel(job)
    cluster.client.wait(job)
    page.get_by_role("link", name="Past").click()
    page.get_by_label("Time", exact=True).fill(
        datetime.fromtimestamp(then).isoformat().removesuffix(":00")
    )
    button(page, "Show").click()
    expect(page.get_by_role("link", name="h-1, ready: 3 protected for vision")).to_be_visible()
    page.locator(".past").get_by_role("link", name="Queue").click()
    expect(page.locator(f"#job-{job}")).to_contain_text("running")


def test_hostile_text_stays_text(sign_in, submit, cluster):
    script = f"cat <<'END'\n{HOSTILE}\nEND\nsleep 1000"
    job = submit("eval0", script, gpus=1, name=HOSTILE, comment=HOSTILE)
    cluster.client.change_budget("set", "vision", reason=HOSTILE, purpose=HOSTILE)
    page = sign_in("eval0", f"job?id={job}")
    expect(page.get_by_role("log")).to_contain_text(HOSTILE)
    for address, place in {
        f"job?id={job}": "main h1",
        "queue": f"#job-{job}",
        "host?name=h-1": "#gpus",
        "budgets": "#tree",
        "overview": "#impact-vision",
        f"budget?name={HOSTILE[:28]}x": "main .problem",
    }.items():
        page.goto(f"/#{address}")
        expect(page.locator(place)).to_contain_text(HOSTILE[:28])
        expect(page.locator("main img, #planted")).to_have_count(0)


@pytest.fixture
def neighbour():
    """A user's own server on another port. It notes the cookies that browsers send it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.cookies = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_no_other_site_or_port_can_use_the_cookie(sign_in, cluster, neighbour):
    page, drain = sign_in("on-call", "hosts"), f"{cluster.url}/v1/hosts/h-1/drain"
    assert page.evaluate("document.cookie") == ""
    other = page.context.new_page()
    for host in ("127.0.0.1", "localhost"):
        other.goto(f"http://{host}:{neighbour.server_port}/")
        assert other.evaluate("localStorage.length") == 0
        other.set_content(f'<form method="post" action="{drain}"><button>Go</button></form>')
        with other.expect_response(drain) as answer:
            button(other, "Go").click()
        assert answer.value.status == 401
    assert [host.state for host in cluster.client.hosts()] == ["ready"]

    cookie, hosts = neighbour.cookies[0], f"{cluster.url}/v1/hosts"
    proof = {"tenure-proof": page.evaluate("localStorage['tenure-proof']")}
    assert (status_of(hosts, cookie=cookie), status_of(hosts, **proof)) == (401, 401)
    assert status_of(hosts, cookie=cookie, **proof) == 200

    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    assert status_of(hosts, cookie=cookie, **proof) == 401
