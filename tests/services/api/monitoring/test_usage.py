"""Samples go in by an agent's route, and come out summed by job, user and budget."""

from tenure.schemas.http.people import Role
from tests.support.waiting import until


def sample(*runs, **fields):
    return {"host": "h-1", "series": "a", "number": 1, "runs": runs} | fields


def part(job=1, span=1000, loads=(50,), **fields):
    return {"job": job, "run": 1, "span": span, "loads": loads} | fields


async def test_sums_by_job_user_and_budget(either_lab):
    async def held(**query):
        return [(v["name"], v["gpu_seconds"]) for v in await admin.get("usage", **query)]

    async def summed():
        return ("language", 6) in await held()

    admin = either_lab.admin
    ada = await either_lab.caller("ada", Role.RESEARCHER, "language")
    assert await held() == [] and await held(budget="vision") == [("vision", 0)]
    for who, budget in ((ada, "eval"), (ada, "pretrain"), (admin, "eval")):
        await who.submit(budget=f"language/{budget}")
    for _ in range(2):
        await admin.post("agent/h-1/usage", sample(*(part(n, 1000 * n) for n in (1, 2, 3))))
    await until(summed)

    tree = [("language", 6), ("language/eval", 4), ("language/pretrain", 2)]
    assert await held(days=2) == [*tree, ("ada", 3), ("admin", 3)]
    assert await held(budget="language") == [*tree, ("3", 3), ("2", 2), ("1", 1)]
    assert await held(budget="language/pretrain") == [tree[2], ("2", 2)]
    assert await held(user="ada") == [("ada", 3), ("2", 2), ("1", 1)]
    assert await held(user="nobody") == [("nobody", 0)]
    (job,) = await ada.get("usage", job=3)
    assert (job["mean_load"], job["idle_part"], job["peak_memory_bytes"]) == (0.5, 0, None)


async def test_bad_queries_and_samples_are_refused(lab):
    await lab.admin.submit(budget="vision")
    await lab.admin.join("h-2")
    for status, words, query in (
        (400, "Keep one", {"job": 1, "user": "ada"}),
        (400, "1 to 90", {"days": 0}),
        (400, "NUL", {"user": "a\0"}),
        (404, "no job", {"job": 10**15}),
        (404, "no budget", {"budget": "lang"}),
        (404, "no budget", {"budget": ""}),
    ):
        assert words in await lab.admin.refusal(status, "GET", "usage", **query)
    for status, words, host, body in (
        (403, "only for h-1", "h-1", sample(host="h-2")),
        (404, "no run 1 on h-2", "h-2", sample(part(), host="h-2")),
        (404, "no job 2", "h-1", sample(part(2))),
        (400, "has 1 GPU", "h-1", sample(part(loads=(1, 2)))),
        (400, "0 to 100", "h-1", sample(part(loads=(101,)))),
        (400, "`memory_bytes`", "h-1", sample(part(memory_bytes=2**63))),
        (400, "`number`", "h-1", sample(number=0)),
    ):
        assert words in await lab.admin.refusal(status, "POST", f"agent/{host}/usage", body)


async def test_an_array_is_the_sum_of_its_tasks(lab):
    async def held(job):
        return (await lab.admin.get("usage", job=job))[0]["gpu_seconds"]

    await lab.admin.submit(array="5-6")
    await lab.admin.post("agent/h-1/usage", sample(part(1, 1000), part(2, 2000)))
    await until(lambda: held(1))
    assert [await held(job) for job in (1, "1_5", "1_6")] == [3, 1, 2]
