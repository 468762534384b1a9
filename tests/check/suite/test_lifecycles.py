"""One whole run in which a plugin is lost, so that the quick tests cover the way to the report."""

from pluginwatcher.testing import check_plugin
from tests.checking import fake_command


def test_a_plugin_that_is_refused_after_a_restart_is_lost_in_every_try():
    command = fake_command("csi --fault=unstable-topology")
    report = check_plugin(command, only="restart", settle=0, kubelet_version="1.34")
    [restart] = report.checks
    assert [each.rule for each in report.findings] == ["lost-after-restart"]
    assert [each.status for each in restart.tries] == ["failed"] * 3
    assert [each.status for each in report.stages[2:4]] == ["passed", "failed"]
