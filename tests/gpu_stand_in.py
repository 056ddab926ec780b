"""Running an application's path for one kind of device on whatever device there is."""

import copy
import dataclasses


def as_on_a_gpu(app, *features):
    """A copy of `app` that takes every device for a GPU with these features, but emits no PTX."""
    return _disguising(app, kind="gpu", features=frozenset(features))


def as_on_a_cpu(app):
    return _disguising(app, kind="cpu")


def _disguising(app, **changes):
    def disguised(device):
        return dataclasses.replace(device, **changes)

    class Misled(type(app)):
        def defaults(self, config, device):
            return super().defaults(config, disguised(device))

        def program(self, config, device):
            program = super().program(config, disguised(device))
            return dataclasses.replace(program, defines={**program.defines, "USE_PTX": False})

        def solve(self, ctx):
            device, ctx.device = ctx.device, disguised(ctx.device)
            try:
                return super().solve(ctx)
            finally:
                ctx.device = device

    changed = copy.copy(app)
    changed.__class__ = Misled
    return changed
