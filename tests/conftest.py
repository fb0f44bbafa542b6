"""What the whole run shares: a plan cache, and what becomes of skipped tests."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("acceptance.case")


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail whatever would be skipped")
    parser.addoption("--save-skips", metavar="FILE", help="list each skipped test, a tab and the reason")


def pytest_configure(config):
    """Plans are never taken from the user's cache, nor left there. Workers inherit the folder."""
    if not hasattr(config, "workerinput"):
        folder = os.environ["TKC_CACHE_DIR"] = tempfile.mkdtemp(prefix="tkc-plans-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_terminal_summary(terminalreporter, config):
    if (file := config.getoption("--save-skips")) and not hasattr(config, "workerinput"):
        skipped = terminalreporter.stats.get("skipped", [])
        Path(file).write_text("".join(sorted({f"{each.nodeid}\t{each.longrepr[2]}\n" for each in skipped})))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unless_forbidden((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unless_forbidden((yield), item.config)


def _unless_forbidden(report, config):
    if report.skipped and config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"skipped despite --forbid-skips: {report.longrepr}"
    return report
