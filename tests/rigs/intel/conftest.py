import pytest

from tests.rigs import intel
from tests.support import components


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """A failure on a driver that the rig has never met may be nobody's fault, so it says that."""
    report = yield
    if report.failed and call.excinfo.errisinstance(AssertionError):
        found = (intel.libraries() / intel.DRIVER).resolve().name
        if found != intel.LAST_CHECKED:
            note = f"Debian now has {found}, and the rig was last checked with {intel.LAST_CHECKED}. "
            advice = components.COMPONENTS[intel.COMPONENT].source.has_changed()
            report.sections.append(("Intel's driver has changed", note + advice))
    return report
