"""Holds all of the host's available memory but a given number of bytes, until its standard input ends.

It gives way to other processes and takes back what they free, so the page cache keeps the same room throughout.
It prints a line when it has first taken its share.
"""

import mmap
import select
import sys
from pathlib import Path

from processes import memory_bytes

BLOCK_BYTES, POLL_INTERVAL_S = 32 << 20, 0.02


def adjust(blocks: list[mmap.mmap], room_bytes: int) -> None:
    while memory_bytes("/proc/meminfo", "MemAvailable") > room_bytes + BLOCK_BYTES:
        blocks.append(mmap.mmap(-1, BLOCK_BYTES, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    while blocks and memory_bytes("/proc/meminfo", "MemAvailable") < room_bytes - BLOCK_BYTES:
        blocks.pop().close()


def main() -> None:
    room_bytes, blocks = int(sys.argv[1]), []
    Path("/proc/self/oom_score_adj").write_text("1000")  # Should memory run out, this process goes first.
    adjust(blocks, room_bytes)
    print("holding", flush=True)
    while not select.select([sys.stdin], [], [], POLL_INTERVAL_S)[0]:
        adjust(blocks, room_bytes)


if __name__ == "__main__":
    main()
