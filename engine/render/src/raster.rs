//! A rectangle of pixels, and anti-aliased shapes on it. Coordinates are pixels from the top left corner, so the
//! centre of the first pixel is (0.5, 0.5). Shapes with a NaN or infinite coordinate are not drawn.

use std::ops::Range;

use bytemuck::cast;
use wide::{f32x4, i32x4, u16x8};

use crate::Rgba;

pub(crate) type Point = [f32; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rect {
    pub left: usize,
    pub top: usize,
    pub width: usize,
    pub height: usize,
}

impl Rect {
    pub fn right(self) -> usize {
        self.left + self.width
    }

    pub fn bottom(self) -> usize {
        self.top + self.height
    }
}

/// Puts colour on four pixels, of each of which a shape covers a share between 0 and 1.
pub(crate) trait Brush<P>: Copy {
    fn blend(self, pixels: &mut [P; 4], coverage: f32x4);
}

impl Brush<Rgba> for Rgba {
    #[inline]
    fn blend(self, pixels: &mut [Rgba; 4], coverage: f32x4) {
        *pixels = mix(*pixels, self, coverage);
    }
}

/// Assumes an opaque background, which every picture has where it is drawn on in full colour.
#[inline]
pub(crate) fn mix(pixels: [Rgba; 4], [red, green, blue, opacity]: Rgba, coverage: f32x4) -> [Rgba; 4] {
    let shares: i32x4 = (coverage * (f32::from(opacity) * (256.0 / 255.0))).fast_round_int();
    let shares: u16x8 = cast(shares | shares << 16_u32);
    let (new, old): (u16x8, u16x8) = (cast([[red, green, blue, 255]; 4]), cast(pixels));
    let mix = |new: u16x8, old: u16x8| new * shares + old * (u16x8::splat(256) - shares) + u16x8::splat(128);
    let low = u16x8::splat(0xff);
    cast(mix(new & low, old & low) >> 8_u32 | mix(new >> 8_u32, old >> 8_u32) & !low)
}

/// Rows of pixels, the top one first.
#[derive(Clone, Debug, PartialEq)]
pub struct Raster<P> {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<P>,
}

/// The pixels of `within` whose centres lie between `from` and `to`.
#[inline]
pub(crate) fn centres(from: f32, to: f32, within: Range<usize>) -> Range<usize> {
    let index = |edge: f32| ((edge + 0.5) as u32 as usize).clamp(within.start, within.end);
    let start = index(from);
    start..index(to).max(start)
}

impl<P: Copy> Raster<P> {
    pub fn new(width: usize, height: usize, fill: P) -> Self {
        Self { width, height, pixels: vec![fill; width * height] }
    }

    pub(crate) fn bounds(&self) -> Rect {
        Rect { left: 0, top: 0, width: self.width, height: self.height }
    }

    pub(crate) fn map<Q>(&self, convert: impl Fn(P) -> Q) -> Raster<Q> {
        Raster {
            width: self.width,
            height: self.height,
            pixels: self.pixels.iter().map(|&pixel| convert(pixel)).collect(),
        }
    }

    pub(crate) fn row(&self, y: usize) -> &[P] {
        &self.pixels[y * self.width..][..self.width]
    }

    pub(crate) fn row_mut(&mut self, y: usize) -> &mut [P] {
        &mut self.pixels[y * self.width..][..self.width]
    }

    /// Stretches cells over `rect`, with `[0, 0]` at the bottom left. `cell` is given `i * shape[1] + j`.
    pub(crate) fn stretch(&mut self, rect: Rect, shape: [usize; 2], cell: impl Fn(usize) -> P) {
        // Cells lie in columns and pixels in rows. A narrow strip keeps both in the cache.
        const STRIP: usize = 16;
        let nearest = |pixel: usize, pixels: usize, cells: usize| (2 * pixel + 1) * cells / (2 * pixels);
        let columns: Vec<_> = (0..rect.width).map(|x| nearest(x, rect.width, shape[0]) * shape[1]).collect();
        let rows: Vec<_> = (0..rect.height).rev().map(|y| nearest(y, rect.height, shape[1])).collect();
        for (strip, columns) in columns.chunks(STRIP).enumerate() {
            for (y, row) in rows.iter().enumerate() {
                let pixels = &mut self.row_mut(rect.top + y)[rect.left + strip * STRIP..];
                pixels.iter_mut().zip(columns).for_each(|(pixel, column)| *pixel = cell(column + row));
            }
        }
    }

    /// A pen that draws inside `clip`.
    pub(crate) fn pen<B: Brush<P>>(&mut self, clip: Rect, brush: B) -> Pen<'_, P, B> {
        Pen { raster: self, clip, brush }
    }
}

impl Raster<Rgba> {
    /// As [`Self::stretch`] over the whole raster. Cells that match the pixels are turned four by four.
    pub(crate) fn cover(&mut self, shape: [usize; 2], cells: &[Rgba]) {
        let (width, height) = (self.width, self.height);
        if shape != [width, height] || width % 4 + height % 4 > 0 {
            return self.stretch(self.bounds(), shape, |cell| cells[cell]);
        }
        let (cells, pixels) = (cells.as_chunks::<4>().0, self.pixels.as_chunks_mut::<4>().0);
        let (across, up) = (width / 4, height / 4);
        // A band of four blocks uses all of each cache line that it reads.
        for band in (0..up).step_by(4) {
            for x in 0..across {
                for y in band..up.min(band + 4) {
                    let columns: [f32x4; 4] = std::array::from_fn(|k| cast(cells[(4 * x + k) * up + y]));
                    for (k, row) in f32x4::transpose(columns).into_iter().enumerate() {
                        pixels[(height - 1 - 4 * y - k) * across + x] = cast(row);
                    }
                }
            }
        }
    }

    /// Writes each channel as a number from 0 to 1, in columns that run upwards.
    pub fn write_columns(&self, out: &mut [f32]) {
        // Four columns at a time, so that a row's cache line is fetched less often.
        for (strip, columns) in out.as_chunks_mut::<4>().0.chunks_mut(4 * self.height).enumerate() {
            let count = columns.len() / self.height;
            for (up, row) in self.pixels.chunks_exact(self.width).rev().enumerate() {
                for (x, pixel) in row[4 * strip..][..count].iter().enumerate() {
                    // Each lane keeps its own byte in place, and the divisor allows for that. Frames are opaque.
                    let bytes =
                        i32x4::splat(i32::from_le_bytes(*pixel)) & i32x4::from_array([0xff, 0xff00, 0xff_0000, 0]);
                    let shades = (bytes | i32x4::from_array([0, 0, 0, 1])).round_float();
                    let shades = shades / f32x4::from_array([255.0, 255.0 * 256.0, 255.0 * 65536.0, 1.0]);
                    columns[x * self.height + up] = shades.to_array();
                }
            }
        }
    }
}

/// Blends the last pixels of a raster, which are fewer than four.
#[cold]
fn blend_last<P: Copy>(brush: impl Brush<P>, last: &mut [P], coverage: f32x4) {
    let mut pixels = std::array::from_fn(|at| last[at.min(last.len() - 1)]);
    brush.blend(&mut pixels, coverage);
    last.copy_from_slice(&pixels[..last.len()]);
}

pub(crate) struct Pen<'a, P, B> {
    raster: &'a mut Raster<P>,
    clip: Rect,
    brush: B,
}

impl<P: Copy, B: Brush<P>> Pen<'_, P, B> {
    /// Paints the rows between `top` and `bottom`, each between the bounds that `across` gives. `coverage` is asked
    /// about four neighbours in a row, some perhaps past the bound, and is clamped to 0..1.
    #[inline]
    pub fn shade(
        &mut self,
        [top, bottom]: [f32; 2],
        across: impl Fn(f32) -> [f32; 2],
        coverage: impl Fn(f32x4, f32) -> f32x4,
    ) {
        for y in centres(top, bottom, self.clip.top..self.clip.bottom()) {
            let centre = y as i32 as f32 + 0.5;
            let [left, right] = across(centre);
            let columns = centres(left, right, self.clip.left..self.clip.right());
            let (row, end) = (y * self.raster.width, f32x4::splat(columns.end as i32 as f32));
            for start in columns.step_by(4) {
                let x = f32x4::from_array([0.5, 1.5, 2.5, 3.5]) + start as i32 as f32;
                let coverage = coverage(x, centre).fast_max(f32x4::ZERO).fast_min(f32x4::ONE) & x.simd_lt(end);
                let rest = &mut self.raster.pixels[row + start..];
                match rest.first_chunk_mut() {
                    Some(pixels) => self.brush.blend(pixels, coverage),
                    None => blend_last(self.brush, rest, coverage),
                }
            }
        }
    }

    pub fn rect(&mut self, [left, top]: Point, [right, bottom]: Point) {
        self.shade([top, bottom], |_| [left, right], |_, _| f32x4::ONE);
    }

    pub fn disc(&mut self, [cx, cy]: Point, radius: f32) {
        // A disc smaller than a pixel fades instead of shrinking, so that it does not flicker as it moves.
        let (reach, most) = (radius.max(0.5) + 0.5, (2.0 * radius).clamp(0.0, 1.0));
        if (cx + cy + radius).is_finite() {
            let coverage = |x: f32x4, y: f32| (reach - ((x - cx) * (x - cx) + (y - cy).powi(2)).sqrt()) * most;
            self.shade([cy - reach, cy + reach], |_| [cx - reach, cx + reach], coverage);
        }
    }

    /// A line with round ends, `radius` to either side.
    pub fn line(&mut self, [ax, ay]: Point, [bx, by]: Point, radius: f32) {
        let (reach, most) = (radius.max(0.5) + 0.5, (2.0 * radius).clamp(0.0, 1.0));
        let (dx, dy) = (bx - ax, by - ay);
        let squared = dx * dx + dy * dy;
        if !(squared + radius).is_finite() {
            return;
        }
        let (inverse, steepness) = (1.0 / squared.max(1e-12), 1.0 / dy);
        let across = |y: f32| {
            let x_at = |y: f32| ax + dx * ((y - ay) * steepness).clamp(0.0, 1.0);
            let (from, to) = if dy.abs() < 1e-6 { (ax, bx) } else { (x_at(y - reach), x_at(y + reach)) };
            [from.min(to) - reach, from.max(to) + reach]
        };
        let coverage = |x: f32x4, y: f32| {
            let along = (((x - ax) * dx + (y - ay) * dy) * inverse).fast_max(f32x4::ZERO).fast_min(f32x4::ONE);
            let (across, down) = (x - ax - along * dx, y - ay - along * dy);
            (reach - (across * across + down * down).sqrt()) * most
        };
        self.shade([ay.min(by) - reach, ay.max(by) + reach], across, coverage);
    }

    /// A line from `tail` with two barbs of length `barb` at its tip.
    pub fn arrow(&mut self, tail: Point, tip: Point, barb: f32, radius: f32) {
        self.line(tail, tip, radius);
        let back = (tail[1] - tip[1]).atan2(tail[0] - tip[0]);
        for angle in [back - 0.5, back + 0.5] {
            self.line(tip, [tip[0] + barb * angle.cos(), tip[1] + barb * angle.sin()], radius);
        }
    }
}
