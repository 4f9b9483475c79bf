"""A Dask scheduler, or given its address a worker, that keeps to loopback. It prints its address.

Dask finds its own address by aiming a socket at a public host, unless every address is given. This
process ends at once if anything tries that, and when its standard input closes.
"""

import asyncio
import os
import sys

LOOPBACK = "127.0.0.1"


def keep_to_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else LOOPBACK
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host != LOOPBACK:
        print(f"Refused {event} for {host!r}.", file=sys.stderr, flush=True)
        os._exit(3)


async def serve(scheduler=None, threads=1):
    from distributed import Scheduler, Worker

    place = {"host": LOOPBACK, "port": 0, "protocol": "tcp"}
    place |= {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    if scheduler:
        node = Worker(scheduler, nthreads=int(threads), memory_limit=0, **place)
    else:
        node = Scheduler(**place)
    await node
    print(node.address, flush=True)
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    await node.finished()
    os._exit(0)


if __name__ == "__main__":
    sys.addaudithook(keep_to_loopback)
    asyncio.run(serve(*sys.argv[1:]))
