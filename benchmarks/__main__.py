"""Run the benchmarks, all or those named, and write their output into docs/performance.md.

A benchmark's output goes between the lines `<!-- NAME -->` and `<!-- end -->`.
"""

import os
import platform
import re
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

from benchmarks.output import progress

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "performance.md"
SLOT = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def hardware():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = named[1] if named else platform.processor()
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def publish(name, output, how):
    stamp = f"<sub>`python -m benchmarks.{how}`, {date.today()}, {hardware()}.</sub>"
    filled = f"<!-- {name} -->\n{output.strip()}\n\n{stamp}\n<!-- end -->"
    page = PAGE.read_text(encoding="utf-8")
    page = SLOT.sub(lambda slot: filled if slot[1] == name else slot[0], page)
    PAGE.write_text(page, encoding="utf-8")


def main():
    known, failed = SLOT.findall(PAGE.read_text(encoding="utf-8")), []
    # A name may bring its flags, as in "error_bars --seeds 50".
    for how in sys.argv[1:] or known:
        name, *flags = how.split()
        if name not in known:
            sys.exit(f"There is no benchmark {name!r}. There are: {', '.join(known)}.")
        started, command = time.monotonic(), [sys.executable, "-m", f"benchmarks.{name}", *flags]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
        progress(f"{name}: status {done.returncode} after {time.monotonic() - started:.0f} s")
        if done.returncode:
            failed.append(name)
        else:
            publish(name, done.stdout, how)
    if failed:
        sys.exit(f"These failed, and keep their old figures: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
