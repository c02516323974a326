"""A lockspace, and the processes around it. The `hylock` program must be on PATH."""

import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import Future
from threading import Thread

import hylock

# No test should come near it.
PATIENCE = 60

SMALL = "--hosts 8 --locks 2000 --beat 100ms --lease 30s --grace 1s"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def beside(call, *arguments, **keywords):
    """Makes a call on a thread of its own, and returns its future."""
    future = Future()

    def run():
        try:
            future.set_result(call(*arguments, **keywords))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def is_free(space, name, mode="exclusive"):
    try:
        space.lock(name, mode, blocking=False).release()
    except hylock.Busy:
        return False
    return True


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "test.locks"
        self.daemon = None
        self.scripts = []
        self.format(SMALL)

    def format(self, flags):
        self.path.unlink(missing_ok=True)
        command = ["hylock", "format", self.path, *flags.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def open(self, **options):
        return hylock.open(self.path, **options)

    def start_daemon(self):
        def listens():
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(self.folder / "here/hylock.sock")) == 0

        self.daemon = subprocess.Popen(["hylock", "daemon"])
        until(listens)

    def script(self, body):
        """Starts a program on this machine, in which `space` is open."""
        prelude = "import os, sys, hylock\nspace = hylock.open('test.locks')\n"
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(body)]
        pipe = subprocess.PIPE
        self.scripts.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return self.scripts[-1]

    def end(self):
        for script in self.scripts:
            with script:
                script.kill()
        if self.daemon:
            self.daemon.terminate()
            try:
                self.daemon.wait(PATIENCE)
            finally:
                self.daemon.kill()
