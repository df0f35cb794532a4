"""The tables for pools, queues and the details of hosts, and the writer of a whole file."""

import random

import pytest
from msgspec.structs import replace

from tenure.schemas.config.cluster import Budget, Caps, Config, JobSettings, QueueOrder
from tenure.schemas.config.host_tables import default_host
from tenure.schemas.config.pools import PoolConfig, Provider, Tier, Weight
from tenure.schemas.config.reading import ClusterFile, read_cluster_file
from tenure.schemas.config.writing import config_text
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import Device, HostSpec
from tenure.schemas.needs import Packing
from tenure.schemas.units import DAY, MINUTE

HOSTS = '[[hosts]]\nname = "h"\ngpus = 4\n'
TIER = '[[pools.p.tiers]]\nname = "t"\ngpus = 8\nmax_hosts = 2\n'
LAB = """\
[[hosts]]
name = "a100"
count = 3
pool = "old"
gpus = 4
cpus = 64
cpus_aside = 0
memory = "512G"
gpu_memory = "40G"
gpu_model = "A100"
gpu_vendor = "AMD"
labels = { zone = "a", ib = true }
hosts_per = { rack = 2 }
links = { nvlink = [[0, 1]], numa = 2 }
devices = [{ name = "fpga", count = 2, labels = ["big"] }, { name = "mig", id = "MIG-7" }]

[[hosts]]
names = ["ada", "bo"]
gpus = 0

[budgets]
"vision" = 1
"vision/video" = 1

[queues."vision"]
order = "smallest"
max_gpus = 0
max_gpu_hours = 500
period = "7d"

[pools.cloud]
weights = { "vision/video" = 2 }
by_request = true
gpu_packing = "spread"
topology = ["zone"]
shrink_order = ["spot"]
spending_cap = 1000
max_min_runtime = "7d"
grace = 0

[[pools.cloud.tiers]]
name = "spot"
gpus = 8
max_hosts = 4
price = 12.5
provider = "local"
idle_after = "1m"

[jobs]
before = 'echo "\\n"'
webhooks = ["https://hooks.example/"]
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "cluster.toml"
        path.write_text(content, encoding="utf-8")
        return read_cluster_file(path)

    return read


def test_the_details_of_hosts(read):
    hosts = read(LAB).hosts
    assert [host.name for host in hosts] == ["a100-1", "a100-2", "a100-3", "ada", "bo"]
    assert hosts[1].labels[-1] == "rack=a100-rack1"
    assert hosts[2] == HostSpec(
        *("a100-3", 4, 64, "A100"),
        pool="old",
        memory_mib=512 << 10,
        gpu_memory_mib=40 << 10,
        labels=("zone=a", "ib", "rack=a100-rack2"),
        links=((0, 1001, 0, 0), (1001, 0, 0, 0), (0, 0, 0, 1), (0, 0, 1, 0)),
        devices=(
            *(Device("fpga", id, ("big",)) for id in "01"),
            Device("mig", "MIG-7"),
        ),
        cpus_aside=0,
        gpu_vendor="amd",
    )


@pytest.mark.parametrize("links", ["{ nvlink = 4 }", "{ nvlink = 1 }", "{}"])
def test_there_are_no_links_if_all_pairs_are_alike(read, links):
    assert read(f"{HOSTS}links = {links}").hosts[0].links == ()


def test_queues_pools_and_jobs(read):
    config, host = read(LAB).config, replace(default_host("spot", 8), pool="cloud")
    assert config.budgets[0] == Budget(
        "vision", 1, QueueOrder.SMALLEST, Caps(0, None, 500, 7 * DAY)
    )
    assert config.pools == (
        PoolConfig(
            "cloud",
            (Weight("vision/video", 2),),
            by_request=True,
            gpu_packing=Packing.SPREAD,
            topology=("zone",),
            tiers=(Tier("spot", host, 4, price=12.5, provider=Provider.LOCAL, idle_after=MINUTE),),
            shrink_order=("spot",),
            spending_cap=1000,
            max_min_runtime=7 * DAY,
            grace=0,
        ),
    )
    assert config.jobs == JobSettings('echo "\\n"', webhooks=("https://hooks.example/",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HOSTS + "memory = 512", "memory .* '512' is not a size"),
        (HOSTS + "cpus = 4\ncpus_aside = 5", "sets 5 CPUs aside"),
        (HOSTS + 'gpu_vendor = "acme"', 'Use one of "nvidia", "amd"'),
        (HOSTS + 'pool = "a b"', "'a b' is not a pool name"),
        (HOSTS + 'labels = "ib"', "labels .* Put it in a list"),
        (HOSTS + "labels = { rack = 7 }", "rack of labels .* Use text in quotes"),
        (HOSTS + 'labels = ["a b"]', "'a b' is not a label"),
        (HOSTS + "hosts_per = 4", "Write it like { rack = 4 }"),
        (HOSTS + "hosts_per = { rack = 0 }", "rack of hosts_per .* is 0"),
        (HOSTS + 'labels = ["rack=a"]\nhosts_per = { rack = 2 }', "sets rack, and so does labels"),
        (HOSTS + "links = { nvlinks = 2 }", "Did you mean nvlink"),
        (HOSTS + "links = { nvlink = [[0, 4]] }", "a GPU in nvlink .* from 0 to 3"),
        (HOSTS + "links = { nvlink = [0, 1] }", "a group in nvlink .* Put it in a list"),
        (HOSTS + "links = [[0, 1], [2, 3]]", "is not 4 rows of 4"),
        (HOSTS.replace("4", "2") + "links = [[0, 1], [2, 0]]", "two numbers for GPUs 0 and 1"),
        (HOSTS + 'devices = ["fpga"]', "devices is not a list of tables"),
        (HOSTS + "devices = [{ count = 2 }]", "name is missing in a device"),
        (HOSTS + 'devices = [{ name = "f", id = "x", count = 2 }]', "name one device"),
        (HOSTS + 'names = ["a"]', "list the hosts in names, or else"),
        ("[budgets]\na = { weight = 1, max_gpus = 2 }", r'under \[queues."a"\]'),
        ("[queues.defualt]\nmax_gpus = 1", "not in .budgets.. Did you mean default"),
        ('[queues.default]\norder = "fifo"', 'Use one of "turns", "age"'),
        ("[queues.default]\nmax_gpus = -1", "max_gpus .* is -1"),
        ("[queues.default]\nperiod = 0", "period out of range"),
        ('[[pools]]\nname = "p"', r"a line like \[pools.h100\]"),
        ("[pools.p]\nspending_cap = nan", "spending_cap .* is nan"),
        ('[pools.p]\ngrace = "long"', r"grace in \[pools.p\]: 'long' is not a duration"),
        ("[pools.p]\nweights = { x = 1 }", "'x', which is not in"),
        ('[pools.p]\nshrink_order = ["x"]', "none of its tiers"),
        ("[pools.p.tiers]\ngpus = 1", r"Start each tier with \[\[pools.p.tiers\]\]"),
        (TIER.replace("max_hosts = 2", ""), "max_hosts is missing in .* number 1"),
        (TIER + "prize = 1", "Did you mean price"),
        (TIER + "min_hosts = 3", "min_hosts from 0 to max_hosts"),
        (TIER + 'grow = "up"', "Give both commands"),
        (TIER * 2, "a tier is listed twice"),
        ("[jobs]\nfirst_port = 80", "first_port and last_port"),
    ],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(BadInput, match=f"cluster.toml.*{message}"):
        read(content)


@pytest.mark.parametrize("content", ["", LAB, "[pools.'a.b']", '[queues.default]\nperiod = "30d"'])
def test_what_is_written_reads_back_equal(read, content):
    cluster = read(content)
    assert read(config_text(cluster.config, cluster.hosts)) == cluster


@pytest.mark.parametrize("seed", range(20))
def test_any_names_sizes_and_text_read_back_equal(read, seed):
    chance = random.Random(seed)
    names = chance.sample(["a-1", "a-2", "a-3", "a-01", "b-1", "c", "7", "c.d-1"], 5)
    hosts = (
        HostSpec(name, chance.choice((0, 8)), 8, memory_mib=chance.choice((0, 1025, 2048)))
        for name in names
    )
    text = "".join(chance.choices("a\"'\\\n\r\t\x7f\x1b\x85\u2028é😀#", k=12))
    jobs = JobSettings(before=text, script_timeout=chance.randrange(1, 400 * DAY))
    cluster = ClusterFile(Config((Budget('é "x"', chance.random()),), jobs=jobs), tuple(hosts))
    assert read(config_text(cluster.config, cluster.hosts)) == cluster
