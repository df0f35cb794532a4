"""What a real mail server gets, and how often."""

import ssl

import pytest
from aiosmtpd.smtp import AuthResult

from tenure.projections.sql.store.notifications import Notification, Recipient
from tenure.schemas.config.notifications import MailSecurity
from tenure.schemas.http.people import Role
from tenure.schemas.times import wall_clock
from tenure.schemas.units import MINUTE
from tenure.services.api.notifications import sender
from tests.support.api import Caller, stop, submission
from tests.support.inboxes import mail_server
from tests.support.network import certify
from tests.support.waiting import until

ADDRESS = "o'eval+gpu@example.org"


@pytest.fixture
def subscribe(configure, box):
    async def subscribe(lab, **settings):
        await configure(lab, mail_server=box.address)
        owner = await lab.caller("eval0", Role.RESEARCHER, "language/eval")
        await owner.post("notifications", {"mail": ADDRESS, **settings})
        return owner

    return subscribe


async def fail(lab, job, output=b""):
    await until(lambda: lab.backend.cluster.jobs[job].run)
    if output:
        await lab.admin.upload(job, output)
    await lab.admin.end_run(job, code=1)


async def all_mail(lab, owner, box):
    """Messages go out in order, so all earlier ones have come once one about a new job has."""
    last = await owner.submit(name="the last", notify=["started"])
    await until(lambda: box.about("the last"))
    await until(lambda: is_idle(owner))
    assert box.mails[-1].subject.startswith(f"[tenure] job {last['id']} "), box.mails
    return box.mails[:-1]


async def is_idle(owner):
    return not (await owner.get("notifications"))["waiting"]


async def test_a_failed_array_makes_one_mail_with_two_apis_and_restarts(
    either_keyed_lab, subscribe, box
):
    lab = either_keyed_lab
    owner = await subscribe(lab)
    _, second, _ = await lab.start_api()
    await owner.submit(name="sweep", array="0-5")
    await fail(lab, 1, b"".join(b"line %d\n" % n for n in range(100)) + b"1%\r99%\rno memory\n")
    await fail(lab, 2)
    await stop(second)
    _, second, _ = await lab.start_api()
    await lab.admin.end_run(3)
    for job in (4, 5, 6):
        await fail(lab, job)
    await until(lambda: box.mails)

    await stop(second)
    await stop(lab.serving)
    *_, url = await lab.start_api()
    (mail,) = await all_mail(lab, Caller(lab.session, url, owner.secret), box)
    assert mail[:3] == ("tenure@head", [ADDRESS], "[tenure] array 1 (sweep) failed")
    assert "of 6 tasks, 5 failed, 1 succeeded. Failed: 0-1,3-5." in mail.body
    shown = [line.strip() for line in mail.body.partition("logs 1_0`:")[2].strip().splitlines()]
    assert shown == [*(f"line {n}" for n in range(81, 100)), "no memory"]


async def test_by_default_only_a_failure_for_good_is_told(lab, subscribe, box):
    owner, colleague = await subscribe(lab), await lab.caller("eval1", Role.RESEARCHER, "vision")
    await owner.submit()
    await lab.admin.finish(1)
    await owner.submit()
    await owner.post("jobs/2/cancel")
    await lab.admin.end_run(2, ending="stopped", code=143)
    await owner.submit(notify=["none"])
    await colleague.submit()
    await owner.submit(retries=1)
    for job in (3, 4, 5):
        await fail(lab, job)
    assert await all_mail(lab, owner, box) == []


async def test_a_job_may_name_its_own_events_and_address(lab, configure, box):
    await configure(lab, mail_server=box.address, mail_domain="example.org")
    owner = await lab.caller("eval0", Role.RESEARCHER, "language/eval")
    await owner.submit(notify=["ended"], notify_to="team@example.org")
    await owner.submit(notify=["started"])
    await lab.admin.finish(1)
    await until(lambda: len(box.mails) == 2)
    assert sorted((mail.to, mail.subject) for mail in box.mails) == [
        (["eval0@example.org"], "[tenure] job 2 started"),
        (["team@example.org"], "[tenure] job 1 succeeded"),
    ]


async def test_what_could_reach_nobody_is_refused(lab, configure, box):
    async def refusal(path, body):
        return await lab.admin.refusal(400, "POST", path, body)

    assert "sends no mail" in await refusal("notifications", {"mail": ADDRESS})
    asking = submission(budget="vision", notify=["ended"])
    assert "has not said where to" in await refusal("jobs", asking)
    await configure(lab, mail_server=box.address)
    assert "has no domain" in await refusal("notifications", {"mail": "eval0"})
    for two in (f"{ADDRESS},b@example.org", f"{ADDRESS}\nBcc: b@example.org", "a@b.org&smtp=b"):
        assert "not one mail address" in await refusal("notifications", {"mail": two})
    assert "not an event" in await refusal("notifications", {"events": ["fail"]})


async def test_what_a_server_refused_goes_later_as_one_mail(lab, subscribe, box):
    owner, box.refusal = await subscribe(lab), "451 try later"
    for job in (1, 2, 3):
        await owner.submit()
        await fail(lab, job)

    async def all_wait():
        view = await owner.get("notifications")
        return view["waiting"] == 3 and "try later" in view["fault"]

    await until(all_wait)
    await stop(lab.serving)
    box.refusal = ""
    await lab.start_api()
    (mail,) = await until(lambda: box.mails)
    assert mail.subject == "[tenure] job 1 failed, and news of 2 other jobs"


async def test_last_lines_wait_for_output_that_comes_after_the_exit(lab, subscribe, box):
    owner = await subscribe(lab)
    await lab.admin.post("agent/h-1/join", {"name": "h-1", "gpus": 8, "cpus": 4, "agent": "a"})
    await owner.submit()
    exit = {"job": 1, "run": 1, "ending": "exited", "exit_code": 1, "output_held_by": "a"}
    await lab.admin.report("run_exited", **exit)

    async def is_claimed():
        due = await lab.backend.outbox.next_due()
        return max(due.values(), default=0) > lab.backend.follower.now()

    await until(is_claimed)
    await lab.admin.upload(1, b"the late end\n", is_last=True)
    assert "the late end" in (await until(lambda: box.mails))[0].body


async def test_last_lines_show_no_secret_even_one_that_was_replaced(keyed_lab, subscribe, box):
    lab, owner = keyed_lab, await subscribe(keyed_lab)
    await lab.admin.post("secrets", {"name": "KEY", "value": "shared", "budget": "language"})
    await owner.post("secrets", {"name": "KEY", "value": "hush one\nhush two\n"})
    for _ in "12":
        await owner.submit(secrets=["KEY"])
    await fail(lab, 1, b"bad key: hush one\r\nhush two\n")
    assert "bad key: [withheld]" in (await until(lambda: box.mails))[0].body

    await owner.post("secrets", {"name": "KEY", "value": "another"})
    await fail(lab, 2, b"bad key: hush one\n")
    await until(lambda: box.about("a secret of it has changed"))
    assert box.about("hush") == []


async def test_last_lines_are_the_failed_role_s_and_hide_a_coloured_secret(
    keyed_lab, subscribe, box
):
    lab, owner = keyed_lab, await subscribe(keyed_lab)
    await owner.post("secrets", {"name": "KEY", "value": "hush-1234"})
    await owner.submit(secrets=["KEY"], gpus=0, roles={"main": {"leader": True}, "judge": {}})
    await lab.admin.upload(1, b"[judge] bad hush-\x1b[36m1234\x1b[0m\n" + b"[main] bye\n" * 50)
    exit = {"job": 1, "run": 1, "ending": "exited", "exit_code": 1, "detail": "in the role judge"}
    await lab.admin.report("run_exited", **exit)
    assert (await until(lambda: box.mails))[0].body.rstrip().endswith("[judge] bad [withheld]")


def test_pauses_grow_after_ten_messages_in_an_hour():
    pauses = [sender.next_message_at([0] * count) // MINUTE for count in range(9, 16)]
    assert pauses == [0, 1, 2, 4, 8, 15, 15]


@pytest.mark.parametrize("security", [MailSecurity.STARTTLS, MailSecurity.TLS])
async def test_the_password_goes_only_to_a_verified_server(
    lab, configure, tmp_path, monkeypatch, security
):
    certify(tmp_path, "mail", "-addext", "subjectAltName=IP:127.0.0.1")
    context, logins = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    context.load_cert_chain(tmp_path / "mail.pem", tmp_path / "mail.key")

    def log_in(server, session, envelope, mechanism, login):
        logins.append(tuple(login))
        return AuthResult(success=True)

    tls = {"ssl_context" if security is MailSecurity.TLS else "tls_context": context}
    monkeypatch.setenv("TENURE_MAIL_PASSWORD", "p&ss w%41rd+/")
    with mail_server(authenticator=log_in, auth_require_tls=False, **tls) as box:
        await configure(lab, mail_server=box.address, mail_security=security, mail_user="a@b.org")
        await lab.admin.post("notifications", {"mail": ADDRESS})
        (delivery,) = await lab.admin.post("notifications/test")
        assert "certificate verify failed" in delivery["fault"] and not logins

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "mail.pem"))
        assert await lab.admin.post("notifications/test") == [{"channel": "mail", "fault": ""}]
        assert (logins, len(box.mails)) == ([(b"a@b.org", b"p&ss w%41rd+/")], 1)


async def test_a_preemption_and_a_hold_are_told(keyed_lab, subscribe, box):
    lab, owner = keyed_lab, await subscribe(keyed_lab, events=["preempted", "held"])
    await owner.post("secrets", {"name": "KEY", "value": "hush"})
    await owner.submit(gpus=8, min_runtime=0, secrets=["KEY"])
    await lab.admin.submit(gpus=8, budget="vision")
    await until(lambda: lab.backend.cluster.jobs[1].run.notice)
    await lab.admin.end_run(1, ending="stopped", code=143)
    await until(lambda: box.about("job 1 was preempted"))
    await owner.ok("DELETE", "secrets", name="KEY")
    await until(lambda: box.about("`tenure secret set KEY`"))
    assert len(box.mails) == 2


async def test_tasks_that_a_limit_cancelled_are_not_listed_as_failed(lab, subscribe, box):
    owner = await subscribe(lab)
    await owner.submit(gpus=8, array="0-9", max_failures=1)
    await fail(lab, 1, b"the cause\n")
    (mail,) = await until(lambda: box.mails)
    assert "9 cancelled, 1 failed. Failed: 0." in mail.body and "the cause" in mail.body


async def test_a_message_whose_sender_died_is_sent_by_another_api(lab, subscribe, box):
    await subscribe(lab)
    await lab.admin.submit(budget="vision", notify=["none"])
    await stop(lab.serving)
    outbox, now, to = lab.backend.outbox, wall_clock(), Recipient("eval0", "mail", "")
    await outbox.add([(to, Notification(1, 0, "started", "it fits", now))], 1)
    assert await outbox.claim(to, now, until=now + 200)
    assert await outbox.claim(to, now, until=now + 200) is None
    await lab.start_api()
    await until(lambda: box.about("job 1 started"))
