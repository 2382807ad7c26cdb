"""Installed outside the checkout, the way users install it."""

import shutil
import subprocess
import sys

import pytest

from tests.support import IN_DEMO, ROOT, Done


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, timeout=900)


@pytest.fixture
def repository(tmp_path):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__"))
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-qm", "test", cwd=copy)
    return copy


@pytest.mark.parametrize("route", ["wheels, offline", "git"])
def test_the_demo_works(repository, tmp_path, route):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, wheels = tmp_path / "venv/bin/pip", tmp_path / "wheels"
    if route == "git":
        run(pip, "install", "-q", f"git+{repository.as_uri()}")
    else:
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)  # Through the sdist.
        run(pip, "wheel", "-q", "--wheel-dir", wheels, *(tmp_path / "dist").glob("*.whl"))
        run(pip, "install", "-q", "--no-index", "--find-links", wheels, "hpcvitals")
    shutil.rmtree(repository)
    (tmp_path / "conftest.py").write_text("def pytest_collection_modifyitems(items): items.clear()")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --collect-only")

    done = Done([tmp_path / "venv/bin/hpcvitals", "demo"], tmp_path)
    assert (done.code, done.verdicts) == (0, IN_DEMO)
    hook = Done([tmp_path / "venv/bin/hpcvitals", "hook", "pbs"], tmp_path)
    assert hook.out == (ROOT / "hooks/pbs/overcommit.py").read_text()
    assert "Not responding" in (tmp_path / "hpcvitals-out/report.html").read_text()
