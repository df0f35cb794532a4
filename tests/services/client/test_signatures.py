"""Each call is written once, and has the right signature in both clients."""

import ast
import asyncio
import re
from enum import Enum
from inspect import (
    get_annotations,
    getmembers,
    getmodule,
    getsource,
    iscoroutinefunction,
    isfunction,
    signature,
)
from typing import get_args
from unittest.mock import create_autospec

import msgspec
import pytest
from mypy import api as mypy

from tenure import AsyncClient, AsyncJob, Client, Job, NotFound, types
from tests.docs.manual import ROOT

PROGRAM = """
from tenure import AsyncClient, Client

async def main(plain: Client, other: AsyncClient) -> None:
    reveal_type(plain.submit(["train"], gpus=8))
    reveal_type(await other.submit(["train"], gpus=8))
    reveal_type(plain.submit(["train"]).wait().exit_code)
    reveal_type((await (await other.submit(["train"])).wait()).exit_code)
    reveal_type(next(plain.logs(1)).data)
    reveal_type((await anext(other.logs(1))).data)
    reveal_type(plain.decisions())
    reveal_type(other.decisions())
    reveal_type(plain.job(1).needs.gpu_part)
    reveal_type(plain.drain(host="h-1", reason="fans"))
    reveal_type((await other.reclaim(["h-[1-2]"], "2m"))[0])
    plain.submit(["train"], gpu=8)
    await other.drain(3)
"""


def public_calls(kind):
    return {name: call for name, call in getmembers(kind, isfunction) if not name.startswith("_")}


def records_in(annotation):
    inner = get_args(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Enum | msgspec.Struct):
        yield annotation
        if issubclass(annotation, msgspec.Struct):
            inner = [field.type for field in msgspec.structs.fields(annotation)]
    for each in inner:
        yield from records_in(each)


@pytest.mark.parametrize(("plain", "awaited"), [(Client, AsyncClient), (Job, AsyncJob)])
def test_both_clients_have_the_same_calls(plain, awaited):
    def parameters(kind):
        return {name: signature(call).parameters for name, call in public_calls(kind).items()}

    assert parameters(plain) == parameters(awaited)
    assert not any(map(iscoroutinefunction, public_calls(plain).values()))


def test_an_async_call_is_awaited_unless_it_is_iterated_or_local():
    calls = public_calls(AsyncClient)
    not_awaited = {name for name in calls if not iscoroutinefunction(calls[name])}
    assert not_awaited == {"logs", "decisions", "prepare"}


def test_every_type_that_a_call_takes_or_returns_is_public():
    annotations = (
        a for call in public_calls(Client).values() for a in get_annotations(call).values()
    )
    used = {kind for annotation in annotations for kind in records_in(annotation)}
    assert types.JobView in used
    assert used <= {getattr(types, name) for name in types.__all__}


def test_a_type_checker_sees_each_clients_arguments_and_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    said, _, _ = mypy.run(["--strict", "--follow-imports=silent", "-c", PROGRAM])
    revealed = [name.rpartition(".")[2] for name in re.findall(r'Revealed type is "(.*)"', said)]
    assert revealed == [
        *("Job", "AsyncJob", "int | None", "int | None"),
        *("bytes", "bytes", "Subscription", "AsyncSubscription", "float"),
        *("HostView", "NoticeView"),
    ]
    assert re.findall(r"error: .*\[(.*)\]", said) == ["call-arg", "call-overload"]


@pytest.mark.parametrize("view", [types.NeedsView, types.OptionsView])
def test_the_types_that_a_view_repeats_for_type_checkers_are_its_real_ones(view):
    lines = [n for n in ast.walk(ast.parse(getsource(view))) if isinstance(n, ast.AnnAssign)]
    told = {n.target.id: eval(ast.unparse(n.annotation), vars(getmodule(view))) for n in lines}
    real = {field.name: field.type for field in msgspec.structs.fields(view)}
    assert len(told) > 10
    assert told == {name: real.get(name) for name in told}


def test_a_client_can_be_mocked_with_its_real_signatures():
    client = create_autospec(Client, instance=True)
    client.submit(["train"], gpus=8)
    with pytest.raises(TypeError, match="gpu"):
        client.submit(["train"], gpu=8)


async def test_the_plain_client_works_inside_an_event_loop_and_may_be_subclassed(two_hosts):
    class Mine(Client):
        async def job_in_a_thread(self, job):
            return await asyncio.to_thread(self.job, job)

    with Mine(two_hosts.url, two_hosts.token) as client:
        job = client.submit(["echo", "hi"])
        assert b"".join(chunk.data for chunk in job.logs(follow=True)) == b"hi\n"
        with pytest.raises(NotFound):
            await client.job_in_a_thread(job.id + 1)
