"""Each bad request gets an error that names its cause, and leaves no job behind."""

import json

from tenure.schemas.formats import PROTOCOL, PROTOCOL_HEADER
from tenure.schemas.http.jobs import MAX_BATCH_JOBS
from tenure.schemas.http.protocol import MAX_BODY_BYTES
from tests.support.api import submission

BAD_FIELDS = {
    "gpus": [-1, 2**63, 10**40, 1.5, "8", True, float("nan")],
    "gpu_part": [0, 1.01, -1],
    "gpu_memory": ["10", "-1G", 5],
    "cpus": [-1, 1e9],
    "memory": ["lots", "9" * 400 + "T"],
    "hosts": [-1, 2**70],
    "labels": [["\0"], ["a"] * 65],
    "host_packing": ["tight"],
    "retries": [-1, 101],
    "array": ["", "1-", "1%", "0-99999", "1,1"],
    "warn_before": [60],
    "output": ["%q", "a%", "\0"],
    "image": ["--privileged"],
    "mounts": [["/data"]],
    "shell": ["", "a/b"],
    "webhook": ["http://127.0.0.1:1/"],
    "priority": [2**31, -(2**70)],
    "min_runtime": [-0.001, 1e300, float("nan"), float("inf"), "1h"],
    "grace": [-1, float("-inf")],
    "time_limit": [-5, 1e18],
    "command": [[], [""], ["a\0b"], "train", [1], ["\udc80"]],
    "folder": ["", "relative", "/a\0"],
    "environment": [{"A": "\0"}, {"A=B": ""}, {"": "x"}, {"A": 1}, {"A": "x" * 2**20}],
    "name": ["\0", "x" * 257],
    "key": ["\0", "x" * 257, 7],
    "budget": ["\0", "x" * 257],
    "user": ["", " padded", "two\nlines"],
    "gpu": [1],
}

HOST = {"name": "h-1", "gpus": 8, "cpus": 4}
EXIT = {"type": "run_exited", "job": 1, "run": 1, "host": "h-1", "ending": "exited"}
CHUNK = {"run": 1, "host": "h-1", "offset": 0, "data": ""}
BAD_REQUESTS = [
    ("POST jobs", b"", 400, "empty"),
    ("POST jobs", b"{", 400, "not JSON"),
    ("POST jobs", b"\xff\xfe", 400, "not JSON"),
    ("POST jobs", b'{"name": "\xff"}', 400, "UTF-8"),
    ("POST jobs", b"[]", 400, "Expected `object`"),
    ("POST jobs", b"null", 400, "Expected `object`"),
    ("POST jobs", b'{"grace": 1e999}', 400, "grace"),
    ("POST jobs", {"folder": "/"}, 400, "command"),
    ("POST jobs", submission(command=["x" * 200_000]), 400, "Move long arguments"),
    ("POST jobs", submission(budget="audio"), 400, "no budget 'audio'"),
    ("POST jobs", submission(min_runtime=1e6), 400, "over the cap"),
    ("POST jobs", b" " * (MAX_BODY_BYTES + 1), 413, "limit"),
    ("POST jobs/batch", [submission()] * (MAX_BATCH_JOBS + 1), 400, "at most 1,000"),
    ("POST jobs/batch", [submission(array="1-50000", hold=True)] * 200, 400, "limit on a person"),
    ("POST jobs/batch", [submission(), submission(gpu=1)], 400, "$[1]"),
    ("GET jobs?limit=0", None, 400, "`limit`"),
    ("GET jobs?after=-1", None, 400, "`after`"),
    (f"GET jobs?all=true&after={10**30}", None, 400, "`after`"),
    ("GET jobs?all=perhaps", None, 400, "`all`"),
    ("GET jobs?state=queued", None, 400, "no parameter 'state'"),
    ("GET jobs/1?wait=nan", None, 400, "`wait`"),
    ("GET jobs/1?wait=31", None, 400, "`wait`"),
    ("GET jobs/0", None, 404, "no job 0"),
    ("GET jobs/-1", None, 400, "-1"),
    ("GET jobs/first", None, 404, "no job called 'first'"),
    (f"GET jobs/{10**30}", None, 400, "not a job's id"),
    ("GET jobs?states=asleep", None, 400, "queued, running"),
    ("GET jobs?since=nan", None, 400, "`since`"),
    ("POST jobs", submission(stop_signal="STOP"), 400, "not a stop signal"),
    ("POST jobs", submission(devices=["fpga:many"]), 400, "not a device"),
    ("POST jobs", submission(after_ok=["7_1"]), 400, "no job 7"),
    ("POST jobs", submission(after_any=[10**30]), 400, "not a job's id"),
    ("GET jobs/1/output?cursor=%C2%B2", None, 400, "`cursor`"),
    ("GET decisions?cursor=1", None, 400, "`cursor`"),
    (f"GET decisions?job={10**30}", None, 400, "not a job's id"),
    (f"GET journal?start={10**30}", None, 400, "`start`"),
    ("PUT jobs", None, 405, "PUT"),
    ("POST hosts/h-1/drain?reason=%00", None, 400, "`reason`"),
    ("POST hosts/h%00/drain", None, 400, "not a host name"),
    ("POST tokens", {"user": "a", "budgets": ["audio"]}, 400, "no budget 'audio'"),
    ("POST tokens", {"user": "a"}, 400, "needs a budget"),
    ("POST tokens", {"user": "a", "role": "king"}, 400, "role"),
    ("POST tokens", {"user": "a\0", "role": "auditor"}, 400, "`user`"),
    ("POST tokens", {"user": "a b", "role": "agent"}, 400, "not a host name"),
    ("POST tokens", {"user": "a", "role": "auditor", "budgets": ["vision"]}, 400, "`budgets`"),
    (f"DELETE tokens/{10**30}", None, 404, "no token"),
    ("POST agent/h-1/join", HOST | {"gpus": -1}, 400, "`gpus`"),
    ("POST agent/h-1/join", HOST | {"cpus": 2**70}, 400, "cpus"),
    ("POST agent/h-1/join?condition=poorly", HOST, 400, "condition"),
    ("POST agent/h-1/join?detail=%00", HOST, 400, "`detail`"),
    ("POST agent/h-1/join?site_checks=2&site_checks=0", HOST, 400, "`site_checks`"),
    ("POST agent/h-1/reports", [EXIT | {"exit_code": 2**63}], 400, "exit_code"),
    ("POST agent/h-1/reports", [EXIT | {"detail": "\0"}], 400, "`detail`"),
    ("POST hosts/h-1/maintenance", None, 400, "empty_by"),
    ("POST hosts/h-1/maintenance?empty_by=nan", None, 400, "`empty_by`"),
    ("POST hosts/h-1/maintenance?empty_by=1&until=1e300", None, 400, "`until`"),
    ("POST hosts/h-1/maintenance?empty_by=1&until=2", None, 400, "over already"),
    ("POST hosts/h-1/maintenance?empty_by=1798000000000", None, 400, "100 years"),
    ("POST hosts/h-9/maintenance?empty_by=1", None, 404, "h-9"),
    ("POST agent/h-1/jobs/1/output", CHUNK | {"offset": -1}, 400, "`offset`"),
    ("POST agent/h-1/jobs/1/output", CHUNK | {"data": "?"}, 400, "data"),
    ("POST agent/h-1/jobs/1/output", CHUNK | {"data": "AAAA" * 2**19}, 400, "`data`"),
]


async def test_a_bad_field_is_named(lab):
    for field, values in BAD_FIELDS.items():
        for value in values:
            body = json.dumps(submission(**{field: value})).encode()
            assert field in await lab.admin.refusal(400, "POST", "jobs", body), value
    assert await lab.admin.get("jobs", all="true") == []


async def test_a_bad_request_is_explained(either_lab):
    for route, body, status, words in BAD_REQUESTS:
        assert words in await either_lab.admin.refusal(status, *route.split(), body), route
    assert await either_lab.admin.get("jobs", all="true") == []


async def test_odd_text_and_numbers_come_back_as_they_went(lab):
    name = "'); DROP TABLE jobs; -- <b>%s {0} 名前 🙂\n"
    job = await lab.admin.submit(name=name, key=name, min_runtime=1e-9, grace=-0.0)
    assert (job["name"], job["key"], job["min_runtime"], job["grace"]) == (name, name, 0.001, 0)
    assert (await lab.admin.get("decisions", job=1))["decisions"][0]["request"]["name"] == name


async def test_a_shell_that_could_never_start_is_refused_at_once(lab):
    for field, value in {"image": "ubuntu", "array": "0-1", "per_gpu": True}.items():
        asked = submission(shell="work", gpus=1, **{field: value})
        assert f"takes no `{field}`" in await lab.admin.refusal(400, "POST", "jobs", asked)


async def test_an_agent_that_knows_no_roles_is_not_given_a_job_that_has_them(lab):
    await lab.admin.submit(gpus=None, roles={"trainer": {"gpus": 1}})
    headers = {PROTOCOL_HEADER: "1"}
    status, answer = await lab.admin.send("GET", "/v1/agent/h-1/jobs/1/launch", None, headers)
    assert status == 400 and "too old for job 1's `roles`" in answer["error"]


async def test_an_agents_protocol_is_checked_before_its_request(lab):
    for protocol, status, says in (
        (PROTOCOL + 1, 412, "too new"),
        (0, 412, "too old"),
        ("two", 400, "whole number"),
    ):
        headers = {PROTOCOL_HEADER: str(protocol)}
        answer = await lab.admin.send("POST", "/v1/agent/h-2/join", {}, headers, later=1)
        assert answer[0] == status and says in answer[1]["error"]
