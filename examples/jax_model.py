"""A JAX model with automatic gradients: steer dS = (x − S) dt + 0.5 dW from 0 to end near 1."""

import jax
import jax.numpy as jnp
import numpy as np

import mlmc_stream as ms


def loss(x, increments):
    def step(s, increment):
        return s + (x[0] - s) / len(increments) + 0.5 * increment, None

    end, _ = jax.lax.scan(step, jnp.zeros(()), increments)
    return (end - 1) ** 2


compiled = jax.jit(jax.vmap(jax.value_and_grad(loss), in_axes=(None, 0)))


def run(x, increments):
    # JAX compiles for each shape, so every call gets 1,024 rows.
    n = len(increments)
    padded = np.pad(increments, ((0, 1024 - n), (0, 0)))
    return [np.asarray(part, dtype=float)[:n] for part in compiled(x, padded)]


def sample(x, level, n, rng):
    steps = 2 ** (level + 1)
    increments = rng.standard_normal((n, steps)) / np.sqrt(steps)
    fine, fine_gradient = run(x, increments)
    if level == 0:
        return ms.Pair(fine, fine_gradient=fine_gradient)
    coarse, coarse_gradient = run(x, increments[:, ::2] + increments[:, 1::2])
    return ms.Pair(fine, coarse, fine_gradient, coarse_gradient)


model = ms.Simulator(sample, cost=lambda level: 2**level, batch_size=1024)
plan = ms.minimize(ms.Problem(model, x0=[0.0]), tol=1e-3, seed=1, workers=0)
print(plan)  # The optimum is 1 / (1 − 1/e).
