"""The CSI specification's limits, at their edges."""

import pytest

from tests.checking import NOT_FOR_SPEED, check


@pytest.mark.parametrize(("size", "severities"), [(128, []), (129, ["info"]), (256, ["info"])])
def test_a_node_id_of_up_to_256_bytes_passes_strictly(size, severities):
    code, report = check(
        f"csi --node-id={'n' * size}", "--only=csi-spec", "--strict", NOT_FOR_SPEED
    )
    assert (code, [each["severity"] for each in report["findings"]]) == (0, severities)
    assert all("allows 256" in each["message"] for each in report["findings"])
