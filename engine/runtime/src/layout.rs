//! Where each element of a strided array lies.

use std::ops::Range;

use fieldnote_ir::{ArrayId, Builder, Ty};

/// The shape includes the axes of a vector or matrix element, which come last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub ty: Ty,
    pub shape: Vec<u64>,
    /// In elements.
    pub strides: Vec<i64>,
}

impl Layout {
    /// Row-major with no gaps, as NumPy's default and as ndarrays are.
    pub fn contiguous(ty: Ty, shape: &[u64]) -> Layout {
        Layout::field(ty, shape, &[], None)
    }

    /// The engine's layout for a field: one plane for each component, so that neighbouring cells fill a SIMD register.
    /// `order` lists the axes of `shape` from the slowest to the fastest, and is row-major by default.
    pub fn field(ty: Ty, shape: &[u64], element_shape: &[u64], order: Option<&[usize]>) -> Layout {
        let mut strides = vec![0; shape.len() + element_shape.len()];
        let mut step = 1i64;
        for position in (0..shape.len()).rev() {
            let axis = order.map_or(position, |order| order[position]);
            strides[axis] = step;
            step = step.saturating_mul(shape[axis].max(1).try_into().unwrap_or(i64::MAX));
        }
        // Planes lie an odd number of cache lines apart, so that one cell's components fall in different cache sets.
        let line = 64 / ty.bytes() as i64;
        if (16 * line..1 << 56).contains(&step) {
            step = (((step + line - 1) / line) | 1) * line;
        }
        for (axis, &extent) in element_shape.iter().enumerate().rev() {
            strides[shape.len() + axis] = step;
            step = step.saturating_mul(extent as i64);
        }
        Layout { ty, shape: [shape, element_shape].concat(), strides }
    }

    /// The number of scalars.
    pub fn count(&self) -> u128 {
        self.shape.iter().fold(1, |count: u128, &extent| count.saturating_mul(extent.into()))
    }

    /// The bytes that the elements lie in, counted from the one whose indices are all zero.
    pub fn span(&self) -> Range<i128> {
        byte_span(self.ty, self.shape.iter().copied().zip(self.strides.iter().copied()))
    }

    /// See [`fieldnote_ir::Array::compact`].
    pub fn is_compact(&self) -> bool {
        let span = self.span();
        span.end - span.start <= (self.ty.bytes() as i128) << 30
    }

    /// The offset in elements of the one at these indices, or `None` if it does not exist. With fewer indices than
    /// axes, the rest are zero.
    pub fn offset(&self, indices: &[i64]) -> Option<i64> {
        let step =
            |(&index, (&extent, &stride)): (&i64, (&u64, &i64))| ((index as u64) < extent).then(|| index * stride);
        indices.iter().zip(self.shape.iter().zip(&self.strides)).map(step).sum()
    }

    /// Adds to a program the global array of a tensor with this layout.
    pub fn declare(&self, builder: &mut Builder, group: u32) -> ArrayId {
        let axes =
            self.shape.iter().zip(&self.strides).map(|(&extent, &stride)| builder.axis(extent, stride)).collect();
        let array = builder.global(self.ty, axes, group, self.is_compact());
        builder.arrays[array].padded = true;
        array
    }
}

/// As [`Layout::span`], for pairs of extent and stride.
fn byte_span(ty: Ty, axes: impl Iterator<Item = (u64, i64)>) -> Range<i128> {
    let (mut low, mut high) = (0i128, 1i128);
    for (extent, stride) in axes {
        let Some(last) = extent.checked_sub(1) else { return 0..0 };
        let reach = i128::from(last) * i128::from(stride);
        (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
    }
    low.saturating_mul(ty.bytes() as i128)..high.saturating_mul(ty.bytes() as i128)
}
