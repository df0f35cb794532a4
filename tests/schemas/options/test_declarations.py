"""Every declared option reaches every front end, and means the same in each."""

import json
import re
import shlex
from inspect import signature

import msgspec
import pytest

from tenure import AsyncClient, BadInput, Client
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import admitted
from tenure.schemas.causes import Text
from tenure.schemas.decision_json import as_json, from_json
from tenure.schemas.decisions import Admit, Published
from tenure.schemas.http.job_options import Submission, Terms
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import Command, Container, JobRequest
from tenure.schemas.needs import Needs
from tenure.schemas.options import kinds
from tenure.schemas.options.declarations import CHANGEABLE, FLAGS, OPTIONS, ROLES
from tenure.schemas.options.option import EMPTY_REQUEST
from tenure.services.api.app import openapi
from tenure.services.api.jobs.requests import request_of, with_terms
from tenure.services.api.jobs.views import JobViews
from tenure.services.cli.commands.jobs import status
from tenure.services.cli.commands.jobs.job_flags import as_flags, given_in
from tenure.services.cli.commands.jobs.submit import submission_from
from tenure.services.cli.main import main
from tenure.services.client.submission import prepare, terms_of
from tenure.services.simulator.trace import REQUIRED_COLUMNS, option_cells, read_trace
from tests.docs.parsers import PARSERS, flags

# An option needs a line here only if the example of its kind will not do.
EXAMPLES = {
    "devices": ("fpga:2,model=u250", "nic:1"),
    "labels": ("rack=r7|r8", "ssd"),
    "env": ("SEED=7", "TAGS=a,b"),
    "stop_signal": "USR1",
    "notify": ("started", "failed"),
    "runtime": "podman",
    "mounts": ("/data:/in:ro", "/scratch"),
    "roles": ROLES.from_text("trainer gpus=2 leader; reward cpus=4 label=ssd"),
}
EXAMPLES_BY_KIND = {
    kinds.GpuPart: 0.5,
    kinds.GpuTotal: 4,
    kinds.Amount: 1.5,
    kinds.WholeNumber: 2,
    kinds.Seconds: 5410.5,
    kinds.TimeAhead: 4_000_000_000.0,
    kinds.Size: "1.5G",
    kinds.ArrayIndices: "0-9%2",
    kinds.Folder: "/work",
    kinds.JobReference: "12_3",
    kinds.Variables: {"SEED": "7"},
    kinds.PlainText: "example",
}


def example_of(kind, default=None):
    if isinstance(kind, kinds.Switch):
        return not default
    if isinstance(kind, kinds.Choice):
        return next(choice for choice in kind.json_type if choice != default)
    if isinstance(kind, kinds.ListOf):
        return (example_of(kind.item),) * 2
    return next(value for each, value in EXAMPLES_BY_KIND.items() if isinstance(kind, each))


def example(option):
    """A value in JSON form that is not the default."""
    return EXAMPLES.get(option.name) or example_of(option.kind, option.default)


def given_with(option):
    """The option's example, and one for the first option that it requires."""
    return {name: example(OPTIONS[name]) for name in (*option.requires[:1], option.name)}


def each(options):
    return pytest.mark.parametrize("option", list(options), ids=lambda option: option.name)


def through_json(value, kind):
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


def stored(submission):
    """The request that the API would make of it."""
    return request_of(through_json(submission, Submission), "ann", None)


def submitted(*words, command="submit"):
    return submission_from(PARSERS[command].parse_args([*words, "--", "true"]))


def test_each_field_of_a_request_is_an_option_or_is_set_by_the_api():
    records = {
        "": JobRequest,
        "needs.": Needs,
        "command.": Command,
        "command.container.": Container,
    }
    fields = {path + name for path, kind in records.items() for name in kind.__struct_fields__}
    paths = [option.path for option in OPTIONS.values() if option.path]
    set_by_the_api = ["user", "after", "command.argv", "command.environment", "command.roles"]
    assert sorted(fields - {path.rstrip(".") for path in records}) == sorted(paths + set_by_the_api)


def test_nothing_of_the_command_can_be_changed():
    """The core keeps a job's command through a change, so such an option would be ignored."""
    assert not [name for name in CHANGEABLE if str(OPTIONS[name].path).startswith("command.")]


@each(OPTIONS.values())
def test_a_keyword_reaches_the_api_and_is_stored(option):
    for call in (Client.submit, Client.prepare, Client.dry_run, AsyncClient.submit):
        assert option.name in signature(call).parameters
    submission = prepare(["true"], **given_with(option))
    assert getattr(through_json(submission, Submission), option.name) == example(option)
    if option.path:
        assert option.value_in(stored(submission)) == example(option) != option.default


async def test_openapi_describes_each_option():
    schemas = (await openapi.fn())["components"]["schemas"]
    fields = schemas["Submission"]["properties"]
    assert set(fields) == {"command", *OPTIONS}
    assert set(schemas["Terms"]["properties"]) == CHANGEABLE
    for name in OPTIONS.keys() - schemas["Submission"]["required"]:
        assert fields[name]["description"] == OPTIONS[name].help


@each(FLAGS.values())
@pytest.mark.parametrize("command", ["submit", "run"])
def test_its_flag_means_what_its_keyword_does(option, command):
    submission = submitted(*as_flags(given_with(option)), command=command)
    assert getattr(submission, option.name) == example(option)
    assert f"--{option.flag}" in PARSERS[command].format_help()


@each(FLAGS.values())
def test_a_job_file_takes_its_flag_or_its_keyword(option, tmp_path):
    value = example(option)
    opposite = not value if option.flag.startswith("no-") else value
    for line in (f"{option.name} = {json.dumps(value)}", f"{option.flag} = {json.dumps(opposite)}"):
        (tmp_path / "job.toml").write_text(line)
        assert getattr(submitted(f"--file={tmp_path}/job.toml"), option.name) == value


@each(FLAGS.values())
def test_shell_and_change_have_its_flag_if_it_is_declared_for_them(option):
    assert (f"--{option.flag}" in flags(PARSERS["shell"])) == option.for_shells
    assert (f"--{option.flag}" in flags(PARSERS["change"])) == (option.name in CHANGEABLE)


def test_completion_offers_every_flag(capsys):
    main(["completion", "bash"])
    (offered,) = re.findall(r"_submit_option_strings=\((.*)\)", capsys.readouterr().out)
    assert {f"--{option.flag}" for option in FLAGS.values()} <= set(shlex.split(offered))


@each(OPTIONS[name] for name in sorted(CHANGEABLE))
def test_a_change_sets_it(option):
    args = PARSERS["change"].parse_args(["1", *as_flags({option.name: example(option)})])
    terms = through_json(terms_of(given_in(args)), Terms)
    assert getattr(terms, option.name) == example(option)
    if option.path:
        assert option.value_in(with_terms(EMPTY_REQUEST, terms)) == example(option)


@each(option for option in OPTIONS.values() if option.requires)
def test_it_is_refused_without_what_it_requires(option):
    with pytest.raises(BadInput, match=f"`{option.name}` works only with `{option.requires[0]}`"):
        stored(prepare(["true"], **{option.name: example(option)}))


@each(option for option in FLAGS.values() if option.path)
def test_tenure_job_shows_it(option):
    request = stored(prepare(["true"], **given_with(option)))
    job = admitted(Admit(1, request, "default", 0, 0, Text("")), 0)
    job.held = True  # Its reason then needs no cluster.
    view = through_json(JobViews(Cluster(), 0).job(job, (), private=True), JobView)
    if option.name not in (*JobView.__struct_fields__, "hold"):  # Those have a line of their own.
        words = [*status._needs(view), *status._options(view.options)]
        assert getattr(submitted(*words), option.name) == example(option)


@each(option for option in OPTIONS.values() if option.path)
def test_a_published_decision_has_it_and_gives_a_duration_in_seconds(option):
    request = stored(prepare(["true"], **given_with(option)))
    published = Published(1, 0, 0, Admit(1, request, "default", 0, 0, Text("")))
    found = as_json(published)
    assert from_json(found) == published
    for field in ("request", *option.path.split(".")):
        found = found[field]
    assert not isinstance(option.kind, kinds.Seconds) or found == example(option)


@each(option for option in OPTIONS.values() if option.column)
def test_its_column_in_a_trace_means_what_its_keyword_does(option, tmp_path):
    cell = option_cells(stored(prepare(["true"], **given_with(option))))[option.column]
    header = ",".join((*REQUIRED_COLUMNS, option.column))
    (tmp_path / "trace.csv").write_text(f'{header}\nj,0,b,u,2,60,0,"{cell}"\n')
    (row,) = read_trace(tmp_path / "trace.csv")
    assert option.value_in(row.request()) == example(option)


def test_an_unknown_keyword_is_refused_by_name():
    with pytest.raises(TypeError, match="'gpu'"):
        prepare(["true"], gpu=1)


@pytest.mark.parametrize("folder", [".", "", "work"])
def test_the_api_takes_no_relative_folder_even_if_it_is_the_clients_default(folder):
    with pytest.raises(BadInput, match=r"`folder`.* not an absolute path"):
        stored(Submission(("true",), folder))
