"""The page whose snippets need a device."""

import os
import subprocess
import sys

import pytest
from support.snippets import ROOT

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

# Its snippets check their results, and are written for a Wormhole.
if os.environ.get("TKC_RIG_MODE") == "ttsim" and "wormhole" in os.environ.get("TT_METAL_SIMULATOR", ""):

    def test_the_integration_page(tmp_path):
        """In a process of its own, since the page opens the device."""
        script = f"""import sys; sys.path.append({str(ROOT / "tests")!r})
from support.snippets import ROOT, run_page
assert run_page(ROOT / "docs/integration.md") >= 4"""
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=600)
