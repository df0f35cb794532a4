from tests.support.policy.scenario import ScenarioPlayer


def test_a_restored_run_has_the_endpoint_on_which_its_process_listens():
    stage = ScenarioPlayer()
    stage.play("hosts 1x8 suspends=x; budgets a=1 b=1")
    stage.play("0:00  submit 1 budget=a gpus=8 saves_work=no endpoint=api")
    job = stage.cluster.jobs[1]
    before = job.run.rendezvous.endpoints
    stage.play("0:10  submit 2 budget=b gpus=8 min_runtime=8h")
    stage.play("2:00:07  exit 2")
    assert job.run.image and job.run.rendezvous.endpoints == before
