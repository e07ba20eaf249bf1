"""The scalar types, by kind."""

from .._core import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

real_types = [f16, f32, f64, float]
integer_types = [i8, i16, i32, i64, u1, u8, u16, u32, u64, int, bool]
all_types = real_types + integer_types
