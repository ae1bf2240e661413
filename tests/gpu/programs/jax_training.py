"""Trains a small network with JAX, which takes most of the memory that it is shown as one arena."""

import os

import rounds

# Autotuning picks kernels by timing them, so two runs could round differently.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"
jax = rounds.need("jax")
if rounds.DEVICE == "cuda" and jax.default_backend() != "gpu":
    rounds.skip("this JAX has no CUDA")
WIDTH = 1024

data_key, *keys = jax.random.split(jax.random.PRNGKey(1), 4)
data = jax.random.normal(data_key, (256, WIDTH))
layers = [jax.random.normal(key, (WIDTH, WIDTH)) / WIDTH**0.5 for key in keys]


def loss(layers):
    values = data
    for layer in layers:
        values = jax.numpy.tanh(values @ layer)
    return ((values - data) ** 2).mean()


@jax.jit
def descend(layers):
    return [layer - 0.1 * slope for layer, slope in zip(layers, jax.grad(loss)(layers), strict=True)]


def train():
    for _ in range(50):
        layers[:] = descend(layers)
    return jax.device_get(layers)


rounds.run(train)
