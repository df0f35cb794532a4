from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Assignment, Order
from tenure.schemas.events import HostJoined, RunExited
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending
from tenure.services.agent import reconciler as r

SPEC = HostSpec("h-1", 8, 4, agent="ours")
ONE = r.RunId(1, 1)
EXIT = RunExited(1, 1, "h-1", Ending.EXITED, 0)
ALIVE = r.RunStatus((0, 1))
UPLOADING = r.RunStatus((0, 1), alive=False)
ENDED = r.RunStatus((0, 1), alive=False, exit=EXIT)


def assigned(job=1, run=1, gpus=(0, 1), order=Order.RUN):
    return AssignedRun(job, run, gpus, ("h-1",), 0, 0, order)


def actions(*runs, local=None, joined=SPEC, cluster="a", step=10, was_joined=False):
    assignment = Assignment(cluster, step, joined, runs, 1000)
    held = {ONE: local} if local else {}
    return r.reconcile(r.Situation(SPEC, r.Watermark("a", 5), held, assignment, was_joined))


def test_a_run_is_launched_once_then_reported_until_it_leaves_the_assignment():
    assert actions(assigned()) == [r.LaunchRun(assigned())]
    assert actions(assigned(), local=ALIVE) == []
    assert actions(assigned(), local=UPLOADING) == []
    assert actions(assigned(), local=ENDED) == [r.SendReport(EXIT)]
    assert actions(local=ENDED) == [r.ForgetRuns((ONE,), r.Watermark("a", 10))]


def test_an_order_reaches_a_live_run_and_withdraws_one_that_is_not_launched():
    for order in (Order.PREEMPT, Order.STOP):
        assert actions(assigned(order=order), local=ALIVE) == [r.StopRun(ONE, order)]
        assert actions(assigned(order=order), local=ENDED) == [r.SendReport(EXIT)]
        assert actions(assigned(order=order)) == [r.WithdrawRun(ONE)]


def test_an_assignment_below_the_watermark_neither_launches_nor_kills():
    assert actions(assigned(job=2, gpus=(7,)), local=ALIVE, step=4) == []
    assert len(actions(assigned(job=2, gpus=(7,)), local=ALIVE, step=5)) == 2


def test_a_stale_run_holds_up_only_its_own_gpus_and_its_own_job():
    again, over, beside = assigned(1, 2, (7,)), assigned(2, 1, (1, 2)), assigned(3, 1, (3,))
    assert actions(again, over, beside, local=ALIVE) == [r.KillRun(ONE), r.LaunchRun(beside)]
    assert actions(again, over, local=UPLOADING) == [r.LaunchRun(again), r.LaunchRun(over)]


def test_a_stale_share_holds_up_a_neighbour_only_if_their_gpu_has_no_room():
    stale = r.RunStatus((0,), gpu_part=500)
    one, other = (replace(assigned(job, gpus=(0,)), gpu_part=300) for job in (2, 3))
    assert actions(one, local=stale) == [r.KillRun(ONE), r.LaunchRun(one)]
    assert actions(one, other, local=stale) == [r.KillRun(ONE)]


def test_a_stale_run_holds_up_its_devices():
    same, other = (replace(assigned(2 + each, gpus=()), devices=(each,)) for each in (0, 1))
    stale = r.RunStatus((), devices=(0,))
    assert actions(same, other, local=stale) == [r.KillRun(ONE), r.LaunchRun(other)]


def test_a_lost_host_joins_again_only_once_its_runs_are_dead():
    assert actions(local=ALIVE, joined=None, was_joined=True) == [r.KillRun(ONE)]
    assert actions(local=UPLOADING, joined=None, was_joined=True) == [r.SendJoin(HostJoined(SPEC))]


def test_a_new_agent_launches_nothing_that_was_given_to_the_one_before():
    assert actions(assigned(), joined=replace(SPEC, agent="theirs")) == [
        r.SendJoin(HostJoined(SPEC))
    ]


def test_an_agent_whose_name_was_taken_kills_its_runs_and_gives_up():
    theirs = replace(SPEC, agent="theirs")
    assert actions(assigned(), local=ALIVE, joined=theirs, was_joined=True) == [r.KillRun(ONE)]
    assert actions(joined=theirs, was_joined=True) == [r.ExitNameTaken()]


def test_a_changed_host_joins_before_it_launches_and_kills_nothing_unasked():
    before = replace(SPEC, gpus=4)
    assert actions(assigned(), assigned(2, 1, (3,)), local=ALIVE, joined=before) == [
        r.SendJoin(HostJoined(SPEC))
    ]


def test_another_clusters_job_of_the_same_id_is_not_mistaken_for_ours():
    assert actions(assigned(), local=ALIVE, cluster="b", step=1) == [r.KillRun(ONE)]
    assert actions(assigned(), local=ENDED, cluster="b", step=1) == [
        r.SwitchCluster(r.Watermark("b", 1))
    ]


def test_an_empty_journal_is_no_reason_to_kill():
    assert actions(local=ALIVE, joined=None, cluster="", step=0) == [r.SendJoin(HostJoined(SPEC))]
