//! A borrowed array of any element type and strides.

use wide::{f32x8, i16x8, u8x16};

use crate::remote::Remote;
use crate::{Error, MAX_CELLS, Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

impl Dtype {
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_integer(self) -> bool {
        !matches!(self, Self::F16 | Self::F32 | Self::F64)
    }
}

/// One dimension of an array. The stride is in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub stride: isize,
}

impl Axis {
    pub(crate) fn offset(self, index: usize) -> isize {
        index as isize * self.stride
    }

    /// How many bytes of an array with these axes lie before its first element, and how many it spans.
    pub fn extent(axes: &[Axis], dtype: Dtype) -> (usize, usize) {
        if axes.iter().any(|axis| axis.len == 0) {
            return (0, 0);
        }
        let reaches = axes.iter().map(|axis| axis.offset(axis.len - 1));
        let before = reaches.clone().filter(|&reach| reach < 0).map(isize::unsigned_abs).sum();
        (before, reaches.map(isize::unsigned_abs).sum::<usize>() + dtype.size())
    }
}

/// The byte offset of every index of `axes`, last axis fastest.
pub(crate) fn offsets(axes: &[Axis]) -> impl Iterator<Item = isize> {
    (0..axes.iter().map(|axis| axis.len).product()).map(|mut flat: usize| {
        let mut offset = 0;
        for axis in axes.iter().rev() {
            offset += axis.offset(flat % axis.len);
            flat /= axis.len;
        }
        offset
    })
}

/// Cells along some axes, each cell holding one or more components.
#[derive(Clone)]
pub struct Grid<'a> {
    bytes: &'a [u8],
    pub(crate) dtype: Dtype,
    pub(crate) axes: Vec<Axis>,
    /// Where each component of the first cell lies in `bytes`.
    pub(crate) components: Vec<isize>,
    /// What reads the cells, if they are not in `bytes`.
    pub(crate) remote: Option<&'a dyn Remote>,
}

impl<'a> Grid<'a> {
    /// `bytes` is the [`Axis::extent`] of `axes`, of which the last `element_axes` run over a cell's components.
    pub fn new(bytes: &'a [u8], dtype: Dtype, axes: &[Axis], element_axes: usize) -> Result<Self> {
        let (first, span) = Axis::extent(axes, dtype);
        require!(span <= bytes.len(), "the array's strides reach past its {} bytes", bytes.len());
        require!(element_axes <= axes.len(), "expected at least {element_axes} axes, got {}", axes.len());
        let (axes, element) = axes.split_at(axes.len() - element_axes);
        let count: usize = element.iter().map(|axis| axis.len).product();
        require!(count <= 1 << 20, "a cell with {count} components cannot be drawn");
        let components = offsets(element).map(|offset| first as isize + offset).collect();
        Ok(Self { bytes, dtype, axes: axes.to_vec(), components, remote: None })
    }

    /// A grid for plots only, whose first element lies `first` bytes into some memory of a device.
    pub fn remote(remote: &'a dyn Remote, dtype: Dtype, first: isize, axes: &[Axis], element_axes: usize) -> Self {
        let (axes, element) = axes.split_at(axes.len().saturating_sub(element_axes));
        let components = offsets(element).map(|offset| first + offset).collect();
        Self { bytes: &[], dtype, axes: axes.to_vec(), components, remote: Some(remote) }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn components(&self) -> usize {
        self.components.len()
    }

    /// The cells at `index` along `axis`.
    pub(crate) fn slice(&self, axis: usize, index: usize) -> Self {
        let mut slice = self.clone();
        let offset = slice.axes.remove(axis).offset(index);
        slice.components.iter_mut().for_each(|component| *component += offset);
        slice
    }

    /// If the components of the last axis's cells follow each other in memory, that run as one axis of scalars.
    pub(crate) fn interleaved(&self) -> Option<Self> {
        let (size, count, mut flat) = (self.dtype.size() as isize, self.components(), self.clone());
        let last = flat.axes.last_mut()?;
        let adjacent = self.components.windows(2).all(|pair| pair[1] - pair[0] == size);
        let packed = adjacent && last.stride == size * count as isize;
        *last = Axis { len: last.len * count, stride: size };
        flat.components.truncate(1);
        (packed && flat.cell_count().is_ok()).then_some(flat)
    }

    /// The axis that is quickest to read along: the densest one, unless it is very short.
    pub(crate) fn quickest_axis(&self) -> usize {
        let cost = |&index: &usize| (16 - self.axes[index].len.min(16), self.axes[index].stride.unsigned_abs());
        (0..self.axes.len()).min_by_key(cost).unwrap_or(0)
    }

    /// The number of cells, if there are few enough to copy.
    fn cell_count(&self) -> Result<usize> {
        let count = self.axes.iter().map(|axis| axis.len).product();
        require!(
            count <= MAX_CELLS,
            "at most {MAX_CELLS} pixels or vertices are drawn at once, got {:?}",
            self.shape()
        );
        Ok(count)
    }

    /// One component of every cell, last axis fastest.
    pub(crate) fn collect<T: Copy + Default>(&self, component: usize, convert: impl Convert<T>) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.cell_count()?];
        let (inner, outer) = self.axes.split_last().unwrap_or((&Axis { len: 1, stride: 0 }, &[]));
        for (line, offset) in values.chunks_mut(inner.len.max(1)).zip(offsets(outer)) {
            self.read(component, offset, inner.stride, line, convert);
        }
        Ok(values)
    }

    /// One component of every cell as a shade from 0 to 255. Floats and booleans run to 1, and unsigned integers to their limit.
    pub(crate) fn shades(&self, component: usize) -> Result<Vec<u8>> {
        let full = match self.dtype {
            Dtype::Bool | Dtype::F16 | Dtype::F32 | Dtype::F64 => 1.0,
            Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64 => 256f32.powi(self.dtype.size() as i32) - 1.0,
            signed => {
                let name = format!("{signed:?}").to_lowercase();
                return Err(Error::Input(format!(
                    "colours must be floats from 0 to 1 or unsigned integers, got {name}"
                )));
            }
        };
        self.collect(component, Shade { gain: 255.0 / full })
    }

    /// Fills `out` with one component of the cells at `offset`, `offset + stride` and so on, through `convert`.
    #[inline]
    pub(crate) fn read<T>(
        &self,
        component: usize,
        offset: isize,
        stride: isize,
        out: &mut [T],
        convert: impl Convert<T>,
    ) {
        let start = (self.components[component] + offset) as usize;
        macro_rules! read {
            ($type:ty, $method:ident, $widen:expr) => {
                gather(self.bytes, start, stride, out, |bytes| convert.$method($widen(<$type>::from_ne_bytes(bytes))))
            };
        }
        match self.dtype {
            Dtype::I8 => read!(i8, single, f32::from),
            Dtype::I16 => read!(i16, single, f32::from),
            Dtype::I32 => read!(i32, double, f64::from),
            Dtype::I64 => read!(i64, double, |value| value as f64),
            Dtype::Bool | Dtype::U8 => read!(u8, single, f32::from),
            Dtype::U16 => read!(u16, single, f32::from),
            Dtype::U32 => read!(u32, double, f64::from),
            Dtype::U64 => read!(u64, double, |value| value as f64),
            Dtype::F16 => read!(half::f16, single, f32::from),
            Dtype::F32 if stride == 4 => convert.singles(self.bytes[start..][..4 * out.len()].as_chunks().0, out),
            Dtype::F32 => read!(f32, single, f32::from),
            Dtype::F64 => read!(f64, double, f64::from),
        }
    }
}

/// Turns a number into a `T`. Types that fit an `f32` arrive as one, so that twice as many fit a vector register.
pub(crate) trait Convert<T>: Copy {
    fn double(self, value: f64) -> T;

    fn single(self, value: f32) -> T {
        self.double(value.into())
    }

    /// Converts `f32`s that lie side by side.
    #[inline]
    fn singles(self, values: &[[u8; 4]], out: &mut [T]) {
        out.iter_mut().zip(values).for_each(|(out, &value)| *out = self.single(f32::from_ne_bytes(value)));
    }
}

impl<T, F: Fn(f64) -> T + Copy> Convert<T> for F {
    fn double(self, value: f64) -> T {
        self(value)
    }
}

#[derive(Clone, Copy)]
struct Shade {
    gain: f32,
}

impl Convert<u8> for Shade {
    fn double(self, value: f64) -> u8 {
        self.single(value as f32)
    }

    fn single(self, value: f32) -> u8 {
        // Adding 2^23 leaves the rounded integer in the low bits. Unlike a saturating cast, it vectorises.
        let shade = if value > 0.0 { value * self.gain } else { 0.0 };
        ((if shade < 255.0 { shade } else { 255.0 }) + (1 << 23) as f32).to_bits() as u8
    }

    /// The simulation waits for this in every frame. Narrowing saturates, which takes care of negative numbers and NaN.
    #[inline]
    fn singles(self, values: &[[u8; 4]], out: &mut [u8]) {
        let ((blocks, last), (outs, last_outs)) = (values.as_chunks::<16>(), out.as_chunks_mut());
        for (out, &block) in outs.iter_mut().zip(blocks) {
            let round = |values: f32x8| f32x8::splat(255.0).fast_min(values * self.gain).fast_round_int();
            let [low, high] =
                bytemuck::cast::<_, [f32x8; 2]>(block).map(|half| i16x8::from_i32x8_saturate(round(half)));
            *out = u8x16::narrow_i16x8(low, high).to_array();
        }
        last_outs.iter_mut().zip(last).for_each(|(out, &value)| *out = self.single(f32::from_ne_bytes(value)));
    }
}

#[inline]
fn gather<const N: usize, T>(bytes: &[u8], start: usize, stride: isize, out: &mut [T], decode: impl Fn([u8; N]) -> T) {
    if stride == N as isize {
        let (items, _) = bytes[start..start + N * out.len()].as_chunks();
        out.iter_mut().zip(items).for_each(|(out, &item)| *out = decode(item));
    } else {
        for (index, out) in out.iter_mut().enumerate() {
            let at = start.wrapping_add_signed(index as isize * stride);
            *out = decode(bytes[at..at + N].try_into().expect("the range is N long"));
        }
    }
}
