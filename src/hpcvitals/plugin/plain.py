"""Running the checks with plain pytest: its options, its exit code and its JSON report."""

import re
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import pytest

from hpcvitals import options
from hpcvitals.capture.snapshot import write_snapshot
from hpcvitals.errors import InputError
from hpcvitals.files import bundled
from hpcvitals.loading import Origin, load
from hpcvitals.loading.comparison import Comparison
from hpcvitals.plugin.catalogue import MARKERS
from hpcvitals.plugin.checker import Checker
from hpcvitals.plugin.selection import Selection
from hpcvitals.plugin.settings import parse_overrides, validate
from hpcvitals.plugin.work import Work
from hpcvitals.results import EXIT_CODES, Results

ISOLATED = "hpcvitals-isolated"  # The name of the plugin that `hpcvitals run` drives pytest with.


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hpcvitals", "cluster health checks")
    for flag, spec in (options.SOURCE | options.SELECTION | options.MAINTENANCE).items():
        group.addoption(flag, **spec)
    group.addoption("--sweep", action="store_true", help="make one test for each check, not for each subject")


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if not config.pluginmanager.has_plugin(ISOLATED):
        plain = _Plain(config)
        config.pluginmanager.register(plain)
        config.pluginmanager.register(plain.checker)


class _Plain:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._origin = Origin()
        self._shared_snapshot: Path | None = None
        self.checker = Checker(self._work)

    def _work(self) -> Work:
        given = self._config.option
        if not __debug__ and given.assertmode == "plain":
            raise InputError("--assert=plain under python -O removes every assert, and all checks would pass")
        origin = self._origin = Origin.from_options(given)
        if from_controller := getattr(self._config, "workerinput", {}).get("hpcvitals_snapshot"):
            origin.snapshots = [Path(from_controller)]
        comparison = Comparison.from_options(given, origin)
        recordings = origin.recordings()
        if origin.live and self._config.pluginmanager.has_plugin("dsession"):  # xdist: capture once for all.
            folder = tempfile.TemporaryDirectory()
            self._config.add_cleanup(folder.cleanup)
            self._shared_snapshot = Path(folder.name, "snapshot.zip")
            write_snapshot(self._shared_snapshot, recordings)
        targets = comparison.apply(load(recordings, origin))
        return Work(
            targets,
            Selection.from_options(given, origin.site, [target.cluster for target in targets]),
            parse_overrides(given.set or ()),
            sweep=given.sweep,
            rerun=[
                "hpcvitals",
                "run",
                *origin.arguments,
                *comparison.arguments,
                *(f"--set={value}" for value in given.set or ()),
            ],
            scope=options.scope(given.keyword, given),
            by_keyword=bool(given.keyword),
        )

    def _ids_nearby(self) -> list[str]:
        """Checks that this session may have left uncollected. Their settings are no mistake."""
        folders = {bundled("checks"), *(check.path.parent for check in self.checker.checks.values())}
        sources = (file.read_text(errors="replace") for folder in folders for file in folder.glob("*.py"))
        return [found for source in sources for found in re.findall(r"def test_(\w+)", source)]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist's controller collects nothing, so only the arguments can say whether these are checks."""
        given = self._config.option
        if given.inventory or given.snapshot or any("checks" in Path(arg).parts for arg in self._config.args):
            try:
                self.checker.prepare()
            except InputError as problem:
                pytest.exit(str(problem), EXIT_CODES["unknown"])
            node.workerinput["hpcvitals_snapshot"] = str(self._shared_snapshot or "")

    def pytest_collection_modifyitems(self) -> None:
        checker = self.checker
        try:
            if checker.problem:
                raise checker.problem
            if checker.checks:
                uncollected = set(self._ids_nearby()) - checker.checks.keys()
                validate(checker.checks, self._origin.site, self._config.option.set or (), uncollected)
        except InputError as problem:
            checker.problem = problem
            pytest.exit(str(problem), EXIT_CODES["unknown"])

    def _results(self) -> Results | None:
        if hasattr(self._config, "workerinput") or self._config.option.collectonly or not self.checker.work:
            return None
        return self.checker.finish(self._ids_nearby())

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error or getattr(node, "workeroutput", {}).get("exitstatus") not in (0, 1, 5):
            self.checker.errors.append("an xdist worker ended before its tests did")

    @pytest.hookimpl(optionalhook=True)
    def pytest_json_modifyreport(self, json_report: dict[str, Any]) -> None:
        if results := self._results():
            json_report["hpcvitals"] = msgspec.to_builtins(results)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        results = self._results()
        if results and results.status != "ok" and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for error in results.errors if (results := self._results()) else ():
            terminalreporter.write_line(f"hpcvitals: {error}", red=True)
