"""Takes up the runs in a store, until it is killed."""

import sys

import anyio

from stepstream import open_store
from stepstream.runs import Runs

from .kit import chorus


async def main(path):
    async with Runs(chorus(0.01), open_store(path)):
        await anyio.sleep(60)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], backend=sys.argv[2])
