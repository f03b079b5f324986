"""The example alerts, in Prometheus's own evaluator."""

from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def test_rules_are_sound(promtool):
    promtool("check", "rules", "--lint-fatal", EXAMPLES / "alerts.yml")


def test_alerts_fire_for_faults_alone(promtool):
    promtool("test", "rules", EXAMPLES / "alerts_test.yml")
