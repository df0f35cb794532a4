import pytest

from tenure.schemas.config.cluster import Budget, Config, Policy
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import HOUR, MINUTE

HOSTS = '[[hosts]]\nname = "h"\ngpus = 8\n'
LAB = """\
[[hosts]]
name = "h100"
count = 2
gpus = 8

[[hosts]]
name = "cpu"
gpus = 0
cpus = 128

[budgets]
"vision" = 50
"vision/vidéo" = 0.5

[policy]
window = "1h30m"
grace = 1.5
debug_lane = false
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "cluster.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_cluster_file(path)

    return read


def test_a_whole_file(read):
    cluster = read(LAB)
    assert cluster.hosts == (
        HostSpec("h100-1", 8, 256, memory_mib=2 << 20, gpu_memory_mib=80 << 10),
        HostSpec("h100-2", 8, 256, memory_mib=2 << 20, gpu_memory_mib=80 << 10),
        HostSpec("cpu-1", 0, 128, memory_mib=2 << 20),
    )
    assert cluster.config == Config(
        (Budget("vision", 50), Budget("vision/vidéo", 0.5)),
        Policy(window=90 * MINUTE, grace=1500, debug_lane=False),
    )


def test_an_empty_file_gives_the_defaults(read):
    assert (read("").config, read("").hosts) == (Config(), ())


@pytest.mark.parametrize(("cap", "default"), [("10m", 10 * MINUTE), ("2h", HOUR)])
def test_the_default_minimum_runtime_follows_a_lower_cap(read, cap, default):
    policy = read(f'[policy]\nmax_min_runtime = "{cap}"').config.policy
    assert policy.default_min_runtime == default


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_files_as_editors_save_them(read, encoding, ending):
    assert read(LAB.replace("\n", ending).encode(encoding)) == read(LAB)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[policy]\nwindow = 7d", "line 2, column 11.*quote names and durations"),
        ("[budgets]\na = 1\na = 2", "line 3.*Set each key once"),
        (LAB.encode("cp1252"), "line 13: this is not UTF-8"),
        (LAB.encode("utf-16")[:-1], "damaged or cut short"),
        ("[budget]\na = 1", "'budget' is not a key at the top. Did you mean budgets"),
        ("[policy]\nGrace = 1", r"'Grace' is not a key in \[policy\]. Did you mean grace"),
        (HOSTS + "cuont = 2", "Did you mean count"),
        ('[health]\nchecks = "check-fabric"', r"checks in \[health\] .* Put it in a list"),
        ("[health]\nrepairs = [3]", r"repairs in \[health\] holds 3. Use text"),
        ('[health]\nchecks = [" "]', "checks holds a command that is empty"),
        ('[health]\nwebhook = "example.org"', "webhook is not a URL"),
        ("[health]\nmax_drains = 0.5", r"max_drains in \[health\] is 0.5"),
        ("[usage]\ninterval = 0", r"interval in \[usage\] is out of range"),
        ('[hosts]\nname = "h"', r"Start each group of hosts with \[\[hosts\]\]"),
        ("[[budgets]]\na = 1", r"Write \[budgets\]"),
        (HOSTS + '[[hosts]]\nname = "g"', r"gpus is missing in \[\[hosts\]\] number 2"),
        (HOSTS * 2, "h-1 in .* number 2 exists already"),
        (HOSTS.replace('"h"', '"a b"'), "'a b' is not a host name"),
        (HOSTS.replace('"h"', "100"), "name .* is 100. Use text"),
        (HOSTS + "count = true", "count .* is true. Use a whole number"),
        (HOSTS + "count = 0", "count .* is 0. Use a whole number from 1"),
        (HOSTS + "count = 1e9", "count .* to 100,000"),
        (HOSTS + 'cpus = "8"', "cpus .* is the text '8'.*with no quotes"),
        (HOSTS.replace("8", "2.5"), "gpus .* is 2.5"),
        ("[budgets]\nlanguage.eval = 1", 'unquoted dot.*"language/eval" = 30'),
        ("[budgets]\na = true", "'a' has the weight true"),
        ("[budgets]\na = nan", "'a' has the weight nan"),
        ("[budgets]\na = " + "9" * 400, "'a' has the weight 999"),
        ('[budgets]\n"a/b" = 1', "'a/b' has no parent"),
        ('[queues.default]\npurpose = "a\xa0b"', r"unprintable character '\\xa0'"),
        ("[policy]\ngrace = true", r"grace in \[policy\]: 'true' is not a duration"),
        ("[policy]\ngrace = -1", "'-1' is not a duration"),
        ("[policy]\nwindow = 0", "window is out of range"),
        ("[policy]\ndebug_lane = 1", "debug_lane .* Use true or false"),
        ('[policy]\ndefault_min_runtime = "9h"', "is over max_min_runtime"),
    ],
)
def test_a_fault_is_named_with_its_file(read, content, message):
    with pytest.raises(BadInput, match=f"cluster.toml.*{message}"):
        read(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(BadInput, match=r"cannot read .*none\.toml: No such file"):
        read_cluster_file(tmp_path / "none.toml")
