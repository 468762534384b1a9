import pytest

pytest.register_assert_rewrite(f"{__name__}.cases", f"{__name__}.rig")
