"""What gpubench raises and warns."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class GpubenchError(Exception):
    """A request that cannot be carried out. The text gives the value, the cause and a next step."""


class GpubenchWarning(UserWarning):
    """Something that a reader of the results should know."""


def unknown(kind: str, name: object, known: Iterable[object]) -> GpubenchError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    choices = [str(choice) for choice in known]
    if not choices:
        return GpubenchError(f"Unknown {kind} {name!r}: there are none. Leave it out.")
    near = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return GpubenchError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def refusing(step: str, parameters: Mapping[str, object]) -> Iterator[None]:
    """Report an exception in a user's function, while planning, as a bad request."""
    try:
        yield
    except GpubenchError:
        raise
    except Exception as error:
        raise GpubenchError(
            f"{step} raised {type(error).__name__}: {error}, for {dict(parameters)}. "
            "Mend it, or leave those values out."
        ) from error
