"""Dask loads this into a test's workers. FAULTS says what befalls the writer of which output."""

import json
import os
import signal
import time
from pathlib import Path

from skerry.scans import _label


def _strike(target, moment):
    fault = json.loads(os.environ["FAULTS"]).get(target.name, "")
    note = target.parents[1] / f"struck-{target.name}"
    if not fault.startswith(moment) or (note.exists() and "always" not in fault):
        return
    note.touch()
    if "wait" in fault:
        time.sleep(600)
    os.kill(os.getpid(), signal.SIGKILL)


def dask_setup(_):
    write = _label.Twin.write

    def faulty(twin, labels, sign):
        target = Path(twin._target)
        write(twin, labels, lambda draft: _strike(target, "within") or sign(draft))
        _strike(target, "after")

    _label.Twin.write = faulty
    if "NAMED_DRAFTS" in os.environ:  # As on NFS.
        del os.O_TMPFILE
