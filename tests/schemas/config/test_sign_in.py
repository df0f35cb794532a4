"""The table [sign_in], and a budget's groups."""

import pytest

from tenure.schemas.config.reading import parse_cluster_file
from tenure.schemas.config.writing import config_text
from tenure.schemas.errors import BadInput

FILE = """[queues.default]
member_groups = ["/lab/vision"]

[sign_in]
issuer = "https://login.example.org/"
client_id = "tenure"
url = "http://localhost:8080/"
check_every = "5m"
"""


def test_the_settings_read_back_as_they_were_written():
    config = parse_cluster_file(FILE, "cluster.toml").config
    assert config.sign_in.redirect_uri == "http://localhost:8080/callback"
    assert config.budgets[0].member_groups == ("/lab/vision",)
    assert parse_cluster_file(config_text(config), "again").config == config


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("https://login", "http://login", "issuer in .* is not an https address"),
        ("localhost:8080", "127.0.0.1.example.org", "url in .* is not an https address"),
        ("localhost:8080", "localhost:port", "url in .* is not an https address"),
        ('client_id = "tenure"', "", "client_id in .* is missing"),
        ('"5m"', '"13h"', "at least twice check_every"),
        ('check_every = "5m"', "min_uid = 0", "which is root"),
        ('["/lab/vision"]', '"vision"', "Put it in a list"),
    ],
)
def test_a_wrong_setting_is_named(old, new, says):
    with pytest.raises(BadInput, match=says):
        parse_cluster_file(FILE.replace(old, new), "cluster.toml")
