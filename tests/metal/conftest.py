import os
from pathlib import Path

if os.environ.get("TKC_RIG_MODE") == "wolfpine":
    os.environ.setdefault("TKC_RIG_OWN_SERVER", os.environ["TKC_RIG_SERVER"])
    os.environ["TKC_RIG_SERVER"] = str(Path(__file__).with_name("wolfpine_server.py"))
