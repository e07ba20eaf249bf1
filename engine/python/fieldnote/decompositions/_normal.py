"""Normal random numbers."""

import math

import fieldnote as ti


@ti.func
def standard_normal(dt: ti.template()):
    """The Box-Muller transform. `1 - random` is never zero, so its logarithm is finite."""
    return ti.sqrt(-2 * ti.log(1 - ti.random(dt))) * ti.cos(math.tau * ti.random(dt))
