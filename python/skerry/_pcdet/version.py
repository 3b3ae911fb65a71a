"""`pcdet.version`, which OpenPCDet's setup.py writes. It goes into checkpoints."""

import re
import sys
from pathlib import Path


def _of_the_checkout() -> str:
    for folder in getattr(sys.modules.get("pcdet"), "__path__", []):
        setup = Path(folder).with_name("setup.py")
        text = setup.read_text(errors="replace") if setup.is_file() else ""
        if found := re.search(r"version = ['\"](\d+(\.\d+)+)", text):
            return found[1]
    return "0.6.0"


__version__ = _of_the_checkout()
