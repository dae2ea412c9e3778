"""Gives each test a region, and holds it to the budget of its marker `memline`."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from . import _budget, _recorder, region

_BUDGET = pytest.StashKey[dict[str, int]]()
# `memline run` sets this for its program.
_LIVE_VARIABLE = "MEMLINE_LIVE"


def _is_recorded() -> bool:
    return _recorder.is_loaded and _LIVE_VARIABLE in os.environ


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("memline")
    group.addoption(
        "--memline", action="store_true", help="Run under memline, and hold each test to its budget"
    )
    group.addoption(
        "--memline-output",
        metavar="PROFILE",
        default="memline.pytest",
        help="The profile that --memline makes or replaces (default: memline.pytest)",
    )


# This comes before pytest captures the standard streams, and before any conftest.py is imported.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    options = early_config.known_args_namespace
    if options.memline and not _is_recorded():
        _start_again(options.memline_output)
    yield


def _start_again(profile: str) -> None:
    """Replaces this process by `memline run` on the same command: the recorder must start with it."""
    if _LIVE_VARIABLE in os.environ:
        raise pytest.UsageError(
            "--memline: the recorder could not be loaded into this Python; memline's summary says why"
        )
    script = Path(sys.argv[0])
    if not {"pytest", "py.test"} & {script.name, script.parent.name}:
        raise pytest.UsageError(f"--memline cannot restart {script.name}; start that with `memline run --`")
    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", "posix_user"),
        *os.get_exec_path(),
    ]
    memline = shutil.which("memline", path=os.pathsep.join(folders))
    if memline is None:
        raise pytest.UsageError("--memline: the command `memline` is not in PATH")
    arguments = map(os.fsdecode, Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1])
    os.execv(
        memline, [memline, "run", "--overwrite", f"--output={profile}", "--", sys.executable, *arguments]
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        'memline(**limits): fail the test if it uses more memory, as in heap_peak="20 MB", heap_growth=0',
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    budget: dict[str, int] = {}
    problem = None
    # A function's marker takes the place of its class's or module's, metric by metric.
    for marker in reversed(list(item.iter_markers("memline"))):
        try:
            if marker.args or not marker.kwargs:
                raise _budget.BudgetError('expected limits by name, such as heap_peak="20 MB"')
            budget.update(_budget.read(marker.kwargs))
        except _budget.BudgetError as error:
            problem = error
    if problem:
        pytest.fail(f"memline: {problem}", pytrace=False)
    item.stash[_BUDGET] = budget


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    budget, run = item.stash.get(_BUDGET, {}), item.runtest

    def run_in_region() -> None:
        __tracebackhide__ = True
        with region(item.nodeid):
            if not budget:
                return run()
            excesses = _budget.excesses(budget, run)
        if excesses:
            pytest.fail("\n".join(f"memline: {excess}" for excess in excesses), pytrace=False)

    # The other plugins' work around the call is then no part of the test's figures.
    with pytest.MonkeyPatch.context() as patch:
        if _is_recorded():
            patch.setitem(vars(item), "runtest", run_in_region)
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    # A report's attributes reach the main process of xdist.
    (yield).get_result().has_memline_budget = bool(item.stash.get(_BUDGET, None))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if not _is_recorded():
        passed = terminalreporter.stats.get("passed", [])
        if count := sum(getattr(report, "has_memline_budget", False) for report in passed):
            terminalreporter.write_line(
                f"memline: {count} of these tests have a budget that was not checked; add --memline",
                yellow=True,
            )
