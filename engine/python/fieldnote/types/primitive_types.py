"""The scalar types, by name and by kind."""

from __future__ import annotations

from .._core import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

float16, float32, float64 = f16, f32, f64
int8, int16, int32, int64 = i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64

real_types = [f16, f32, f64, float]
integer_types = [i8, i16, i32, i64, u1, u8, u16, u32, u64, int, bool]
all_types = real_types + integer_types


class ref:
    """Annotates a parameter of a `ti.real_func` that is passed by reference."""

    _passing = "reference"

    def __init__(self, tp: Any) -> None:
        self.tp = tp
