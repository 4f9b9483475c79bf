"""A UM-Bridge server for the tests. It prints its port, and lives until its input closes."""

import os
import socket
import sys
import threading
import time

import numpy as np
import umbridge
from aiohttp import web


class Bowl(umbridge.Model):
    """|x − centre − noise|², where the noise is scaled by 1 + 2^−level. Then the sum of x."""

    def __init__(self, name):
        super().__init__(name)
        self.meeting = threading.Barrier(4, timeout=20)

    def get_input_sizes(self, config):
        return [1, 2]

    def get_output_sizes(self, config):
        return [1, 1]

    def supports_evaluate(self):
        return True

    def supports_gradient(self):
        return self.name == "with_gradient"

    def miss(self, parameters, config):
        assert config["finest"] - config["level"] in (0, 1)
        noise = np.random.default_rng(config["seed"]).normal(0, 0.1, 3)
        centre = config.get("centre", 0) + noise * (1 + 0.5 ** config["level"])
        return np.concatenate(parameters) - centre

    def __call__(self, parameters, config):
        fault = config.get("fault") if config["seed"] % config.get("one_in", 1) == 0 else None
        if fault == "crash":
            raise RuntimeError("The solver diverged.")
        if fault == "meet":
            self.meeting.wait()
        time.sleep(0.3 if fault == "slow" else 0)
        loss = np.nan if fault == "nan" else float((self.miss(parameters, config) ** 2).sum())
        return [[loss], [sum(map(sum, parameters))] * (2 if fault == "long" else 1)]

    def gradient(self, out_wrt, in_wrt, parameters, sens, config):
        slopes = np.ones(3) if out_wrt else 2 * self.miss(parameters, config)
        return (sens[0] * np.split(slopes, [1])[in_wrt]).tolist()


def exit_with_parent():
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    run_app = web.run_app
    # The package's own call would listen on every interface.
    web.run_app = lambda app, port: run_app(app, sock=listener, print=None)
    print(listener.getsockname()[1], flush=True)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    umbridge.serve_models([Bowl("plain"), Bowl("with_gradient")], max_workers=4)
