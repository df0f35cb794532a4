"""What does not run is read by the real parsers, and what a page points to exists."""

import ast
import re
import shlex

import pytest

from tenure.schemas.config.reading import read_cluster_file
from tenure.services.cli.commands.jobs.job_file import read_job_file
from tenure.services.importer.sacct_text import SACCT_COMMAND
from tenure.services.simulator.stability.predictions import read_predictions
from tests.docs.manual import PAGES, ROOT, quoted
from tests.docs.parsers import PARSERS, flags, subcommands

TOML_READERS = {
    **dict.fromkeys(("job.toml", "ppo.toml"), read_job_file),
    "predictions.toml": read_predictions,
}
# These also name the flags of Slurm, of pytest or of benchmarks.
WITH_OTHER_FLAGS = {"figures.md", "speed.md", "CONTRIBUTING.md"}
WITH_OTHER_FLAGS |= {"slurm.md", "slurm-flags.md", "slurm-steps.md"}

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=str)


def as_lines(script):
    return re.sub(r"\\\n *", "", script).splitlines()


def tenure_commands(script):
    for line in as_lines(script):
        if found := re.match(r"tenure (.*?)(?: [&|>].*)?$", line):
            yield shlex.split(found[1], comments=True)


def test_every_command_line_parses():
    scripts = [script for page in PAGES.values() for script in page.code("sh", "")]
    commands = [words for script in scripts for words in tenure_commands(script)]
    assert len(commands) > 20
    for word, *arguments in commands:
        PARSERS[word].parse_args(arguments)


@each_page
def test_a_command_in_a_sentence_exists_with_its_flags(page):
    for mention in quoted(page.prose):
        if not (found := re.match(r"tenure ([a-z][a-z-]*)(?: ([a-z][a-z-]*))?", mention)):
            continue
        parser = PARSERS[found[1]]
        if found[2] and subcommands(parser):
            parser = subcommands(parser)[found[2]]
        assert set(re.findall(r"--[a-z-]+", mention)) <= flags(parser), mention


@pytest.mark.parametrize("name", sorted(PAGES.keys() - WITH_OTHER_FLAGS))
def test_a_flag_in_a_sentence_exists(name):
    named = set(re.findall(r"`(--[a-z-]+)", PAGES[name].prose))
    assert named.difference(*map(flags, PARSERS.values())) == set()


@each_page
def test_toml_and_python_are_read(page, tmp_path):
    file = tmp_path / "block.toml"
    for language, mark, code in page.blocks:
        if language == "toml":
            file.write_text(code)
            TOML_READERS.get(mark, read_cluster_file)(file)
        elif language == "python":
            ast.parse(code)


@each_page
def test_links_and_anchors_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        return target.exists() and (not anchor or anchor in PAGES[target.name].anchors())

    links = re.findall(r"\]\((?!https://)([^)]+)\)", page.prose)
    assert [link for link in links if not resolves(link)] == []


@each_page
def test_a_path_in_a_sentence_exists(page):
    folders = "deploy|docs|examples|projections|schemas|services|src|streams|tests"
    paths = re.findall(rf"`((?:{folders})/[\w./-]+)", page.prose)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES["README.md"].section("Manual")))
    assert PAGES.keys() - listed == {"README.md", "CONTRIBUTING.md"}


def test_the_dump_is_made_as_the_importer_says():
    lines = as_lines("".join(PAGES["slurm.md"].code("sh", "")))
    assert any(SACCT_COMMAND in line for line in lines)
