"""A process's peak resident memory and its reads, which only Linux tells."""

import re
import sys
from pathlib import Path


def reset(pid: int) -> None:
    """Brings the peak down to what the process holds now."""
    if sys.platform == "linux":
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak(pid: int) -> int:
    """In bytes, or 0 where it is not known."""
    if sys.platform != "linux":
        return 0
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) << 10


def bytes_read(pid: int) -> int:
    """All that the process has asked the system for, whether from a disk or from its cache."""
    [count] = re.findall(r"rchar:\s*(\d+)", Path(f"/proc/{pid}/io").read_text())
    return int(count)
