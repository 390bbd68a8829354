"""What the Job in `examples/kubernetes.yaml` does with a pod that has ended."""

import yaml

from tests.support import ROOT

*_, JOB = yaml.safe_load_all((ROOT / "examples" / "kubernetes.yaml").read_text())


def action(status, conditions=()):
    """The first rule that matches decides. Without one, the failure is counted."""
    for rule in JOB["spec"]["podFailurePolicy"]["rules"]:
        if codes := rule.get("onExitCodes"):
            matches = (status in codes["values"]) == (codes["operator"] == "In")
        else:
            matches = any(wanted["type"] in conditions for wanted in rule["onPodConditions"])
        if matches:
            return rule["action"]
    return "Count"


def replaces(returncode):
    status = 128 - returncode if returncode < 0 else returncode
    return status != 0 and action(status) != "FailJob"
