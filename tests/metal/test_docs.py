"""The page whose snippets need a device."""

import os

import pytest
from support.snippets import ROOT, run_page

pytest.importorskip("ttnn")
pytestmark = pytest.mark.metal

# Its snippets check their results, and are written for a Wormhole.
if os.environ.get("TKC_RIG_MODE") == "ttsim" and "wormhole" in os.environ["TT_METAL_SIMULATOR"]:

    def test_the_integration_page(tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        assert run_page(ROOT / "docs/integration.md") >= 4
