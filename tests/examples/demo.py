"""The shop's demo as a process, and what it prints."""

import json
import os
import re
import sys

from tests.harness.processes import ROOT, Process, eventually, free_port


def importable_root():
    """A PYTHONPATH with which an example can run in a folder of its own, and leave files there."""
    return os.pathsep.join([str(ROOT), os.environ["PYTHONPATH"]])


class Demo(Process):
    def __init__(self, **env):
        port = free_port()
        command = [sys.executable, "-m", "examples.shop.demo"]
        super().__init__(command, port, {"PORT": str(port)} | env)
        try:
            eventually(lambda: self._listening() and "Serving until" in self.log, 90)
        except BaseException:
            self.kill()
            raise
        configuration = json.loads(re.search(r"(?ms)^\{$.*?^\}$", self.log)[0])
        self.configuration = configuration["mcpServers"]["shop"]
        self.password = re.search(r"Password: +(\S+)", self.log)[1]

    def _listening(self):
        """The demo takes its port before it migrates, so its first line says as much."""
        assert self.popen.poll() is None, self.log
        return self.url in self.log
