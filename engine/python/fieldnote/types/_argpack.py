"""Argument packs: several of a kernel's arguments, arrays among them, passed as one."""

from __future__ import annotations

from .. import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ArgPack:
    """A value of an argument pack type. Its members are attributes, and items too."""

    def __init__(self, *entries: dict[str, Any], **members: Any) -> None:
        vars(self).update(*entries, **members)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"<ti.ArgPack {', '.join(f'{name}={value!r}' for name, value in vars(self).items())}>"


class ArgPackType:
    """Annotates a parameter that takes an argument pack. Calling it makes one."""

    _passing = "pack"

    def __init__(self, **members: Any) -> None:
        self.members = members

    def __call__(self, *values: Any, **named: Any) -> ArgPack:
        given = dict(zip(self.members, values)) | named
        if len(given) != len(values) + len(named) or given.keys() != self.members.keys():
            raise TypeError(f"{self} takes one value for each of its members")
        return ArgPack({name: given[name] for name in self.members})

    def __repr__(self) -> str:
        def spell(member: Any) -> Any:
            return _core.DataType.resolve(member) if member in (bool, int, float) else member

        return f"<ti.ArgPackType {', '.join(f'{name}={spell(member)}' for name, member in self.members.items())}>"
