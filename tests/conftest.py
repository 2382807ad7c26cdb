import pytest

pytest.register_assert_rewrite("tests.support", "tests.live.lab")

from tests.support import HPCVITALS, Done, install_stand_ins  # noqa: E402


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in an empty folder."""
    return lambda *arguments, env=None: Done([*HPCVITALS, *arguments], tmp_path, env)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def stand_ins(tmp_path):
    """The environment in which Slurm's commands answer from the demo recording."""
    return install_stand_ins(tmp_path / "bin")
