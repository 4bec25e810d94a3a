"""Real `sumrank serve` processes on loopback, for tests to start, kill and restart.

with JetStream("random:tiny") as server:
    model = server.client_settings(retries=8).build()  # or put server.address in a recipe
    server.kill()
    server.start()  # on the same port
"""

import os
import re
import signal
import subprocess
import sys
import threading

from sumrank_jax.generation.remote_settings import JetStreamSettings


class Server:
    def __init__(self, kind, *overrides, config="block-matching", environment=None):
        self._command = [sys.executable, "-m", "sumrank_jax.cli", "serve", kind, "--config", str(config)]
        self._command += [f"--set={override}" for override in overrides]
        self._environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"} | (environment or {})
        self.port = 0

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"http://{self.address}"

    def start(self):
        """Returns when the server has said that it is ready."""
        command = [*self._command, "--port", str(self.port)]
        self.process = subprocess.Popen(command, env=self._environment, stderr=subprocess.PIPE, text=True)
        self.log = []
        for line in self.process.stderr:
            self.log.append(line)
            if ready := re.search(r"ready at \S+:(\d+)", line):
                self.port = int(ready[1])
                threading.Thread(target=self.log.extend, args=[self.process.stderr], daemon=True).start()
                return self
        raise RuntimeError(f"the server ended with {self.process.wait()}:\n{''.join(self.log)}")

    def kill(self, how=signal.SIGKILL):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


class JetStream(Server):
    def __init__(self, name, *overrides, devices=1):
        """Hosts the model `name` in float32. `overrides` are relative to serve.jetstream."""
        self.name = str(name)
        settings = [f"model.name={name}", "model.dtype=float32", "model.max_sequences=8", "warm_tokens=1", *overrides]
        environment = {"JAX_NUM_CPU_DEVICES": str(devices)}
        super().__init__("jetstream", *(f"serve.jetstream.{s}" for s in settings), environment=environment)

    def client_settings(self, **settings):
        return JetStreamSettings(**{"name": self.name, "addresses": [self.address]} | settings)
