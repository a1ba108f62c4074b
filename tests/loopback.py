"""Run a module, and exit before any socket uses an address other than 127.0.0.1."""

import os
import runpy
import sys


def require_loopback_address(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] != "127.0.0.1":
            print(f"{event} to {address}", file=sys.stderr, flush=True)
            os._exit(os.EX_SOFTWARE)


sys.addaudithook(require_loopback_address)
sys.argv = sys.argv[1:]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
