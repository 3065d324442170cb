"""A host for one test, with its own /dev/shm and network. There the test can use the default
address and act as several users, and it meets no daemon but its own."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

NOBODY = 65534
# It brings loopback up, and lasts until its input is closed.
_HOLDER = """
import fcntl, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
print(flush=True)
sys.stdin.read()
"""
# Other users may not be able to reach the checkout.
_SETUP = 'mount -t tmpfs tmpfs /dev/shm; mount --bind "$0" /mnt; exec "$@"'


class Host(ExitStack):
    """Its commands have only the variables that they are given, and find the programs on PATH."""

    def __init__(self, programs):
        super().__init__()
        if os.geteuid() != 0:
            pytest.skip("only root can act as other users")
        command = ["unshare", "--mount", "--net", "sh", "-ec", _SETUP, programs]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen([*command, sys.executable, "-c", _HOLDER], **pipes)
        self.enter_context(self._holder)
        if not self._holder.stdout.readline():
            self.close()
            pytest.skip("no namespaces can be made")

    def path(self, inside):
        return Path(f"/proc/{self._holder.pid}/root{inside}")

    def command(self, *command, user=0, **variables):
        enter = f"nsenter -t {self._holder.pid} --mount --net -S {user} -G {user} env -i".split()
        variables = {"PATH": "/mnt:/usr/bin:/bin", **variables}
        return [*enter, *(f"{name}={value}" for name, value in variables.items()), *command]

    def run(self, *command, **options):
        command = self.command(*command, **options)
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def shell(self, script, **options):
        result = self.run("sh", "-ec", script, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start(self, *command, **options):
        """It is killed when the test ends."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = self.command(*command, **options)
        process = self.enter_context(subprocess.Popen(command, text=True, **pipes))
        self.callback(process.kill)
        return process

    def daemon(self, *flags, **options):
        """Returns its process once it listens, with `address` and `log` added."""
        process = self.start("draftd", "--device=cpu", *flags, **options)
        process.log = ""
        while " listening on " not in process.log:
            line = process.stderr.readline()
            assert line, process.log
            process.log += line
        process.address = process.log.split(" listening on ")[1].strip()
        return process
