"""The gradients of two convolutions in JAX, the first with a bias and a ReLU that XLA may fuse."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp

LAYOUT = ("NHWC", "HWIO", "NHWC")


def loss(image, first, bias, second):
    hidden = jax.lax.conv_general_dilated(image, first, (2, 1), [(1, 1), (2, 2)], dimension_numbers=LAYOUT)
    hidden = jax.nn.relu(hidden + bias)
    out = jax.lax.conv_general_dilated(hidden, second, (1, 1), "VALID", dimension_numbers=LAYOUT)
    return (out * out).sum()


shapes = [(4, 21, 24, 8), (3, 5, 8, 16), (16,), (3, 3, 16, 32)]
gradients = jax.jit(jax.grad(loss, (0, 1, 2, 3)))(*(jnp.ones(shape, jnp.bfloat16) for shape in shapes))
jax.block_until_ready(gradients)
