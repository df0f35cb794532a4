import pytest

from tenure.schemas.errors import BadInput
from tenure.schemas.host_choice import parse_host_choice
from tenure.schemas.host_lists import expand_hosts, is_listed
from tenure.schemas.hosts import HostSpec

HOSTS = [
    HostSpec("n-10", 8, 8, labels=("rack=b", "ssd")),
    HostSpec("n-1", 8, 8, labels=("rack=a", "ssd")),
    HostSpec("n-2", 8, 8, labels=("rack=a",)),
]


@pytest.mark.parametrize("text", ["n[8-11]", "n[08-11],n1", "n[1-2][0-1]", "n[1-12]0", "n[1,001]"])
def test_matching_agrees_with_expanding(text):
    names = {f"n{number:0{width}}" for number in range(130) for width in (1, 2, 3)}
    assert {name for name in names if is_listed(name, text)} == set(expand_hosts(text))


def test_a_huge_list_can_be_matched():
    assert is_listed("n" + "1" * 100, "n" + "[1-999999999]" * 19)


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        ("gone-[1,3], n-1,n-1", ["gone-1", "gone-3", "n-1"]),
        ("rack=a|b", ["n-1", "n-2", "n-10"]),
        ("rack=a,ssd=*", ["n-1"]),
        ("n-[2-20],rack!=b", ["n-2"]),
        ("host!=n-[1,2]", ["n-10"]),
    ],
)
def test_lists_add_up_and_selectors_narrow_them(text, chosen):
    assert parse_host_choice(text).among(HOSTS) == chosen


@pytest.mark.parametrize(
    "text", ["", ",", "rack=", "n-[5-3]", "n-[1", "host=n-[1", "../n", "n-[1-999999]"]
)
def test_a_mistake_is_refused_and_never_means_every_host(text):
    with pytest.raises(BadInput):
        parse_host_choice(text)
