"""`tenure recipes`. CI also runs it from an installed wheel."""

import sys
from pathlib import Path

import pytest

from tenure.services.cli.main import main

DEPLOY = Path(__file__).parents[2] / "deploy"


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_it_writes_every_unit_and_alert_and_keeps_files_for_passwords_private(tmp_path):
    assert main(["recipes", str(tmp_path), "--prefix", "/opt/tenure"]) == 0
    wanted = {name for name in files_in(DEPLOY) if name.startswith(("systemd/", "monitoring/"))}
    assert files_in(tmp_path) == wanted | {"cluster.toml", "kafka-acls"}
    for name in files_in(tmp_path):
        assert (tmp_path / name).read_bytes() == (DEPLOY / name).read_bytes()
        mode = 0o600 if name.endswith(".env") else 0o755 if name == "kafka-acls" else 0o644
        assert (tmp_path / name).stat().st_mode & 0o777 == mode


def test_the_units_run_this_installation(tmp_path):
    assert main(["recipes", str(tmp_path)]) == 0
    units = [path.read_text() for path in tmp_path.glob("systemd/*.service")]
    assert [f"{sys.prefix}/bin/" in text for text in units] == [True] * 3


def test_an_edited_file_is_replaced_only_by_force(tmp_path, capsys):
    command, edited = ["recipes", str(tmp_path)], tmp_path / "systemd/servers.env"
    assert main(command) == main(command) == 0
    edited.write_text("mine")
    (tmp_path / "cluster.toml").unlink()
    assert main(command) == 1
    assert f"would replace {edited}, so nothing" in capsys.readouterr().err
    assert edited.read_text() == "mine" and not (tmp_path / "cluster.toml").exists()
    assert main([*command, "--force"]) == 0
    assert edited.read_text() != "mine"


@pytest.mark.parametrize("prefix", ["/opt/my tools", "/opt/100%", "/opt/a'b", "/opt/a\nb"])
def test_a_path_that_systemd_would_misread_is_refused(tmp_path, capsys, prefix):
    assert main(["recipes", str(tmp_path), "--prefix", prefix]) == 1
    assert "cannot name a folder" in capsys.readouterr().err and not files_in(tmp_path)


def test_it_says_if_the_sandbox_would_hide_the_installation(tmp_path, capsys):
    assert main(["recipes", str(tmp_path), "--prefix", "/root/venv"]) == 0
    assert "hides /root/venv" in capsys.readouterr().err


def test_a_file_in_the_folders_place_is_named(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["recipes", str(tmp_path / "file")]) == 1
    assert f"cannot write the files in {tmp_path}/file" in capsys.readouterr().err
