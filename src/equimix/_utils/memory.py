"""How much memory this process may use."""

from __future__ import annotations

import os
import sys
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """In bytes: the least of the machine's memory, ``ulimit -v``, and a container's or a job's limit."""
    if sys.platform == "win32":
        return 64e9
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents) if controllers in ("", "memory") else ():
            file = _GROUPS / controllers / folder / ("memory.limit_in_bytes" if controllers else "memory.max")
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdecimal():
                limits.append(int(text))
    return min(limit for limit in limits if limit > 0)
