"""The shop's demo as a process, and what it prints."""

import json
import re
import sys

from tests.harness.processes import Process, eventually, free_port


class Demo(Process):
    def __init__(self, module="examples.shop.demo", **env):
        port = free_port()
        super().__init__([sys.executable, "-m", module], port, {"PORT": str(port)} | env)
        try:
            eventually(lambda: self._listening() and "Serving until" in self.log, 90)
        except BaseException:
            self.kill()
            raise
        self.answer, configuration = map(json.loads, re.findall(r"(?ms)^\{$.*?^\}$", self.log))
        self.configuration = configuration["mcpServers"]["shop"]
        self.password = re.search(r"Password: +(\S+)", self.log)[1]

    def _listening(self):
        """The demo takes its port before it migrates, so its first line says as much."""
        assert self.popen.poll() is None, self.log
        return self.url in self.log
