import pytest

from tests.launch.stage import Stage


@pytest.fixture
def stage(tmp_path):
    stage = Stage(tmp_path / "a stage")
    yield stage
    stage.close()
