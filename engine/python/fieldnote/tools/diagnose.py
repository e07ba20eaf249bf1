"""Taichi's name for `fieldnote doctor`."""


def main() -> None:
    """Prints the versions, and each back end's device."""
    from ..doctor import run

    run()
