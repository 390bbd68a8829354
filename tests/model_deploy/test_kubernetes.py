import signal

from slimtrain.errors import AbsentTaskError, UserError
from slimtrain.learning import DivergedError
from tests.model_deploy import kubernetes


def test_the_job_starts_again_only_after_what_that_can_cure():
    stops = (signal.SIGTERM, signal.SIGKILL, signal.SIGABRT)
    for status in (AbsentTaskError.status, *(128 + number for number in stops)):
        assert kubernetes.action(status) == "Count"
    for error in (UserError, DivergedError):
        assert kubernetes.action(error.status) == "FailJob"
    assert kubernetes.action(UserError.status, ["DisruptionTarget"]) == "Ignore"


def test_the_job_has_what_kubernetes_asks_of_one_with_a_failure_policy():
    spec = kubernetes.JOB["spec"]
    pod = spec["template"]["spec"]
    assert (pod["restartPolicy"], spec["podReplacementPolicy"]) == ("Never", "Failed")
    named = spec["podFailurePolicy"]["rules"][-1]["onExitCodes"]["containerName"]
    assert named == pod["containers"][0]["name"]
