"""Snapshots, commits, variables and results, on two pretend hosts that all these tests share."""

import shutil
import sys
from pathlib import Path

import pytest

from tenure import BadInput, Client, TenureError
from tests.support.files import commit_files, files_in, write_files
from tests.support.live import LiveCluster, pretend_config
from tests.support.waiting import wait_until

# The first run waits until it is stopped.
FIRST_RUN_WAITS = '[ "$TENURE_RUN" != 1 ] || { echo waiting; exec sleep 1000; }'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "local").mkdir()
    limits = f'[jobs]\nmax_results = "3M"\nmax_snapshot = "2M"\nlocal_folder = "{folder}/local"\n'
    with LiveCluster(folder, pretend_config(hosts=2, debug_lane=False) + limits) as cluster:
        yield cluster


def shell(line):
    return ["sh", "-ec", line]


def succeeded(job):
    assert job.wait().state == "succeeded", job.output()
    return job


def await_output(job, text, count=1):
    wait_until(lambda: job.output().count(text) >= count, f"the job to say {text!r}")


def test_results_and_what_a_snapshot_s_job_wrote_follow_it_to_another_host(lab, tmp_path):
    code = write_files(tmp_path / "code", {"version": "first\n"})
    line = f"""cat version >> $TENURE_RESULTS/seen; echo $TENURE_HOST >> hosts
        touch $TENURE_RESULTS/run$TENURE_RUN; rm -f $TENURE_RESULTS/run$((TENURE_RUN - 1))
        {FIRST_RUN_WAITS}"""
    job = lab.client.submit(shell(line), folder=code, snapshot=True, gpus=8)
    await_output(job, "waiting")
    (first,) = job.status().hosts
    shutil.rmtree(code)
    lab.client.drain(first)
    lab.client.requeue(job.id)
    (second,) = succeeded(job).status().last_hosts
    lab.client.undrain(first)

    assert "--work" in lab.tenure("fetch", job.id, tmp_path / "out").stderr
    assert files_in(tmp_path / "out") == {"seen": "first\nfirst\n", "run2": ""}
    job.fetch(tmp_path / "work", work=True)
    assert files_in(tmp_path / "work") == {"hosts": f"{first}\n{second}\n"} and first != second
    assert list(lab.folder.glob("local/*/*")) == []


def test_a_snapshot_is_used_again_by_its_id_and_only_by_its_owner(lab, tmp_path, make_client):
    client = make_client(lab.url, lab.token)
    code = write_files(tmp_path / "code", {"say.sh": 'echo old > "$TENURE_RESULTS/said"'})
    command = ["sh", code / "say.sh"]  # An absolute path leads into the copy too.
    first = client.submit(command, folder=code, snapshot=True)
    write_files(code, {"say.sh": "exit 1"})
    same = {"folder": code, "snapshot": True, "snapshot_id": first.accepted.options.snapshot_id}
    again = succeeded(client.submit(command, **same))
    assert again.fetch(tmp_path / "out").files == 1
    assert files_in(tmp_path / "out") == {"said": "old\n"}

    other = Client(lab.url, lab.client.create_token("other", budgets=["lab"]).secret)
    with pytest.raises(BadInput, match="other has no snapshot"):
        other.submit(command, **same)
    with pytest.raises(TenureError, match="may not read"):
        other.fetch(again.id, tmp_path / "theirs")
    assert client.delete_results(again.id) == len("old\n")
    assert again.fetch(tmp_path / "none").files == 0


def test_a_rerun_has_the_same_code_and_variables_unless_it_is_given_others(lab, tmp_path):
    old = commit_files(tmp_path, {"say.sh": "echo old $A $B"})
    terms = {"folder": tmp_path, "clean_env": True, "env": {"A": 1, "B": 1}}
    job = lab.client.submit(["sh", "say.sh"], snapshot=True, name="said", **terms)
    new = commit_files(tmp_path, {"say.sh": "echo new $A $B"})

    def rerun(**changes):
        again = succeeded(lab.client.rerun(job.id, **changes))
        return again.output(), again.accepted.options.commit

    assert rerun(env={"B": 2}) == ("old 1 2\n", old)
    assert rerun(snapshot=True) == rerun(snapshot=False) == ("new 1 1\n", new)
    with pytest.raises(BadInput, match="of another folder"):
        rerun(folder="/")
    assert lab.client.fetch("said", tmp_path / "out").files == 0


def test_a_package_that_is_installed_as_editable_comes_from_the_copy(lab, tmp_path):
    code = write_files(tmp_path / "code", {"src/model.py": "print('old')"})
    site = f"lib/python3.{sys.version_info.minor}/site-packages"
    venv = write_files(tmp_path / "venv", {"pyvenv.cfg": "", f"{site}/model.pth": f"{code}/src\n"})
    (venv / "bin").mkdir()
    (python := venv / "bin/python").symlink_to(Path(sys.executable).resolve())
    job = lab.client.submit([python, "-c", "import model"], folder=code, snapshot=True, hold=True)
    write_files(code, {"src/model.py": "print('new')"})
    lab.client.release(job.id)
    assert succeeded(job).output() == "old\n"


def test_a_run_says_when_its_code_has_changed_and_only_then(lab, tmp_path):
    commit = commit_files(tmp_path, {"train.py": "1"})
    job = lab.client.submit(shell("echo waiting; exec sleep 1000"), folder=tmp_path)
    assert commit in lab.tenure("job", job.id).stdout

    def next_run_says(run):
        await_output(job, "waiting", run - 1)
        lab.client.requeue(job.id)
        await_output(job, "waiting", run)
        return job.output().split("waiting")[run - 1].strip()

    write_files(tmp_path, {"untracked.log": ""})
    assert next_run_says(2) == ""
    write_files(tmp_path, {"train.py": "2"})
    assert f"changed since its last run: it was {commit}, and is now" in next_run_says(3)
    assert next_run_says(4) == ""
    write_files(tmp_path, {"train.py": "3"})
    assert next_run_says(5).count("dirty") == 2
    job.cancel()


def test_a_key_gives_the_same_job_after_a_commit_and_the_job_says_what_changed(lab, tmp_path):
    commit_files(tmp_path, {"train.py": "1"})
    job = lab.client.submit(["true"], folder=tmp_path, key="once", hold=True)
    commit_files(tmp_path, {"train.py": "2"})
    assert lab.client.submit(["true"], folder=tmp_path, key="once", hold=True).id == job.id
    lab.client.release(job.id)
    assert "changed since it was submitted" in succeeded(job).output()


def test_variables_are_set_and_with_clean_env_none_is_inherited(lab, tmp_path):
    def variables(*flags):
        own = {"MINE": "own", "ALSO": "too"}
        lines = lab.tenure("run", *flags, "--", "env", env=own).stdout.splitlines()
        return dict(line.partition("=")[::2] for line in lines)

    assert variables("--env", "ALSO=a=b,c").items() >= {"MINE": "own", "ALSO": "a=b,c"}.items()
    write_files(tmp_path, {"job.toml": 'env = ["A=1", "B=1"]\n[environment]\nC = "1"'})
    clean = variables("--clean-env", "--env=B=2", "--env=ALSO", "--file", tmp_path / "job.toml")
    assert clean.items() >= {"A": "1", "B": "2", "C": "1", "ALSO": "too"}.items()
    assert "MINE" not in clean and clean["PATH"] == "/usr/local/bin:/usr/bin:/bin"
    with pytest.raises(BadInput, match="'NOT_SET' has no value"):
        lab.client.submit(["true"], env="NOT_SET")
    with pytest.raises(BadInput, match="TENURE_TOKEN is a credential"):
        lab.client.submit(["true"], env={"TENURE_TOKEN": "x"})


def test_every_host_of_a_gang_gets_all_of_its_results_back(lab, tmp_path):
    line = f"""cd $TENURE_RESULTS; cat shard* log > seen$TENURE_HOST_RANK 2>/dev/null || true
        echo $TENURE_HOST_RANK | tee log > shard$TENURE_HOST_RANK; {FIRST_RUN_WAITS}"""
    job = lab.client.submit(shell(line), gpus=16)
    await_output(job, "waiting", 2)
    lab.client.requeue(job.id)
    succeeded(job).fetch(tmp_path)
    assert files_in(tmp_path) == {
        **{"shard0": "0\n", "shard1": "1\n", "log": "0\n", "log.rank1": "1\n"},
        **{"seen0": "0\n1\n0\n", "seen1": "0\n1\n1\n"},
    }


def test_roles_run_the_snapshot_and_share_the_results(lab, tmp_path):
    lines = {
        "lead.sh": "until [ -e $TENURE_RESULTS/done ]; do sleep 0.05; done",
        "help.sh": "touch $TENURE_RESULTS/done; exec sleep 1000",
    }
    code, on_one = write_files(tmp_path / "code", lines), {"gpus": 1, "labels": "host=h-1"}
    roles = {
        "lead": {"command": ["sh", "lead.sh"], "leader": True, **on_one},
        "help": {"command": ["sh", code / "help.sh"], **on_one},
    }
    job = lab.client.submit(roles=roles, folder=code, snapshot=True, hold=True)
    shutil.rmtree(code)
    lab.client.release(job.id)
    succeeded(job).fetch(tmp_path / "out")
    assert files_in(tmp_path / "out") == {"done": ""}


def test_each_task_of_an_array_has_its_own_results_even_if_it_failed(lab, tmp_path):
    job = lab.client.submit(
        shell("echo $TENURE_ARRAY_INDEX > $TENURE_RESULTS/i; false"), array="3,7"
    )
    job.wait()
    job.fetch(tmp_path / "all")
    lab.client.fetch(f"{job.id}_7", tmp_path / "one")
    assert files_in(tmp_path) == {"all/3/i": "3\n", "all/7/i": "7\n", "one/i": "7\n"}


def test_what_is_over_the_limit_is_named_and_stays_on_the_host(lab, tmp_path):
    line = (
        "cd $TENURE_RESULTS; echo 1 > small; seq 300000 > fits; head -c 4000000 /dev/zero > large"
    )
    job = succeeded(lab.client.submit(shell(line)))
    assert "'results/large' (3.8 MB) could not be kept" in job.output()
    assert "at most 3M (max_results)" in lab.refusal("fetch", job.id, tmp_path)
    assert files_in(tmp_path) == {
        "small": "1\n",
        "fits": "".join(f"{n + 1}\n" for n in range(300000)),
    }
    (left,) = lab.folder.glob("local/*/*")
    assert str(left) in job.output() and set(files_in(left)) == {"results/large"}
    shutil.rmtree(left)


def test_a_snapshot_that_is_too_large_is_refused_with_its_largest_file(lab, tmp_path):
    write_files(tmp_path, {"data.bin": "x" * 3_000_000})
    refusal = lab.refusal("submit", "--snapshot", "--", "true", cwd=tmp_path)
    assert "'data.bin'" in refusal and "max_snapshot" in refusal and ".tenureignore" in refusal


def test_a_fetch_follows_no_link_out_of_its_folder(lab, tmp_path):
    outside = write_files(tmp_path / "outside", {"file": "private"})
    line = f"""cd $TENURE_RESULTS; mkdir sub; echo new | tee file > sub/file; mkfifo pipe
        ln -s sub/file latest; ln -s {outside} away; ln -s ../../outside/file up"""
    job = succeeded(lab.client.submit(shell(line)))
    (out := tmp_path / "out").mkdir()
    (out / "sub").symlink_to(outside)
    (out / "file").symlink_to(outside / "file")
    (note,) = job.fetch(out).notes
    assert "'away'" in note and "'up'" in note
    assert files_in(outside) == {"file": "private"}
    assert files_in(out) == dict.fromkeys(("file", "sub/file", "latest"), "new\n")
    assert (out / "latest").readlink() == Path("sub/file")


def test_files_survive_a_crash_in_mid_run_and_are_in_a_backup(lab, tmp_path, new_cluster):
    code = write_files(tmp_path / "code", {"version": "first"})
    line = (
        f"cp version $TENURE_RESULTS; echo waiting; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    )
    running = lab.client.submit(shell(line), folder=code, snapshot=True)
    held = lab.client.submit(["cat", "version"], folder=code, snapshot=True, hold=True)
    await_output(running, "waiting")
    shutil.rmtree(code)
    lab.kill()
    (tmp_path / "go").touch()
    lab.start().tenure("wait", running.id)
    lab.tenure("fetch", running.id, tmp_path / "before")
    lab.tenure("audit", "export", "--store", tmp_path / "backup.avro")
    del lab.client

    restored = new_cluster(lab.config_file.read_text())
    restored.tenure("audit", "import", tmp_path / "backup.avro")
    restored.start().client.release(held.id)
    assert restored.client.wait(held.id).state == "succeeded"
    assert restored.output(held.id) == "first"
    restored.client.fetch(running.id, tmp_path / "after")
    assert files_in(tmp_path / "before") == files_in(tmp_path / "after") == {"version": "first"}
