"""Lists the names that the manual shows, or sends its reader to `--help` and `/openapi.json` for.

`python -m tests.surface.names` records them, once for each release.
"""

import json
import re
from enum import EnumType
from importlib.metadata import version
from inspect import signature
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

import tenure
from tenure.services.simulator import trace
from tests.docs.manual import PAGES, first_column, quoted
from tests.docs.parsers import PARSERS, runs_alone, subcommands
from tests.support.live import LiveCluster, pretend_config
from tests.surface.json_outputs import json_outputs

RECORDED = Path(__file__).parent / "recorded"
REFERENCE = PAGES["reference.md"]


def public_names(folder):
    """A set of names for each subject, such as the flags of one command."""
    with LiveCluster(folder, pretend_config(hosts=2)) as cluster:
        _http(cluster, "/v1/agent/old/join", b'{"name": "old", "gpus": 0, "cpus": 1}')
        found = [*_tables(), *_flags(), *_python(), *_routes(cluster)]
        found += [*json_outputs(cluster), *_report_columns(cluster), *_variables(cluster)]
    return {subject: set(names) for subject, names in found}


def commands(parsers=PARSERS):
    for parser in parsers.values():
        if runs_alone(parser):
            yield parser
        yield from commands(subcommands(parser))


def _tables():
    """`tests/docs` and the tests of the metrics hold these tables to the code."""
    for heading in ("cluster.toml", "Variables", "Files", "Roles", "Topics", "Metrics"):
        yield f"the reference's {heading}", first_column(REFERENCE.section(heading))
    yield "trace.csv", (*trace.REQUIRED_COLUMNS, *trace.OPTIONAL_COLUMNS)


def _flags():
    for parser in commands():
        yield parser.prog, parser._option_string_actions.keys() - {"-h", "--help"}


def _python():
    for module in (tenure, tenure.types, tenure.decisions):
        for name in module.__all__:
            kind = getattr(module, name)
            is_enum = isinstance(kind, EnumType)
            members = [each.value for each in kind] if is_enum else filter(_is_public, dir(kind))
            yield f"{module.__name__}.{name}", members
    for kind in (tenure.Client, tenure.CheckpointTimer):
        yield f"{kind.__name__}()", signature(kind).parameters
    for kind in (tenure.Client, tenure.Job):
        for name in filter(_is_public, dir(kind)):
            if callable(call := getattr(kind, name)):
                yield f"{kind.__name__}.{name}()", signature(call).parameters.keys() - {"self"}


def _is_public(name):
    return not name.startswith("_")


def _routes(cluster):
    """What each takes. Its answer's fields are those of `tenure.types`."""
    document = json.loads(_http(cluster, "/openapi.json"))
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            names = [each["name"] for each in operation.get("parameters", ())]
            for body in re.findall(r"schemas/(\w+)", json.dumps(operation.get("requestBody"))):
                names += document["components"]["schemas"][body].get("properties", ())
            if not re.search("/(agent|relay|workspace)", path):  # Only Tenure calls these.
                yield f"{method.upper()} {path}", names


def _report_columns(cluster):
    for command in ("report --csv", "report --csv --interval 1h"):
        yield f"tenure {command}", cluster.tenure(*command.split()).stdout.split()[0].split(",")


def _variables(cluster):
    job = cluster.client.submit(["env"], gpus=1, array="0", per_gpu=True, name="a", environment={})
    assert job.wait().state == "succeeded"
    seen = {line.partition("=")[0] for line in job.output().splitlines()}
    yield "a job sees", seen.intersection(quoted(REFERENCE.section("Variables")))


def _http(cluster, path, body=None):
    request = Request(cluster.url + path, body, {"Authorization": f"Bearer {cluster.token}"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return response.read()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        names = public_names(Path(folder))
    lines = (f"{subject}: {', '.join(sorted(each))}".strip() for subject, each in names.items())
    (RECORDED / f"{version('tenure')}.txt").write_text("\n".join(lines) + "\n")
