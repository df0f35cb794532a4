"""What tests/live/hosts/test_credentials.py does with three agents, with twenty."""

from tests.support.fleet import Fleet, join_and_rotate_everything


def test_twenty_agents_join_with_one_token_and_outlast_every_rotation(tmp_path):
    with Fleet(tmp_path) as fleet:
        print(f"{join_and_rotate_everything(fleet, 20)} short jobs ran during the rotations")
