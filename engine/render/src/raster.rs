//! A rectangle of pixels, and anti-aliased shapes on it. Coordinates are pixels from the top left corner, so the
//! centre of the first pixel is (0.5, 0.5). Shapes with a NaN or infinite coordinate are not drawn.

use std::ops::Range;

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

/// Puts colour on a pixel of which a shape covers a share between 0 and 1.
pub(crate) trait Brush<P>: Copy {
    fn blend(self, pixel: &mut P, coverage: f32);
}

/// Assumes an opaque background, which every picture has where it is drawn on in full colour.
impl Brush<Rgba> for Rgba {
    #[inline]
    fn blend(self, pixel: &mut Rgba, coverage: f32) {
        const EVEN: u32 = 0x00ff_00ff;
        let share = (coverage * self[3] as f32 * (256.0 / 255.0) + 0.5) as u32;
        let (new, old) = (u32::from_le_bytes(self), u32::from_le_bytes(*pixel));
        // Two channels fit one multiplication.
        let mix = |shift: u32| {
            ((new >> shift & EVEN) * share + (old >> shift & EVEN) * (256 - share) + 0x0080_0080) >> 8 & EVEN
        };
        *pixel = (mix(0) | mix(8) << 8 | 0xff00_0000).to_le_bytes();
    }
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

pub(crate) struct Pen<'a, P, B> {
    raster: &'a mut Raster<P>,
    clip: Rect,
    brush: B,
}

impl<P: Copy, B: Brush<P>> Pen<'_, P, B> {
    /// Paints the rows between `top` and `bottom`. `across` bounds each, and `coverage` is clamped to 0..1.
    #[inline]
    pub fn shade(
        &mut self,
        [top, bottom]: [f32; 2],
        across: impl Fn(f32) -> [f32; 2],
        coverage: impl Fn(Point) -> f32,
    ) {
        for y in centres(top, bottom, self.clip.top..self.clip.bottom()) {
            let centre = y as i32 as f32 + 0.5;
            let [left, right] = across(centre);
            let columns = centres(left, right, self.clip.left..self.clip.right());
            let start = columns.start as i32;
            for (pixel, x) in self.raster.row_mut(y)[columns].iter_mut().zip(start..) {
                let coverage = coverage([x as f32 + 0.5, centre]);
                if coverage > 0.0 {
                    self.brush.blend(pixel, coverage.min(1.0));
                }
            }
        }
    }

    pub fn rect(&mut self, [left, top]: Point, [right, bottom]: Point) {
        self.shade([top, bottom], |_| [left, right], |_| 1.0);
    }

    pub fn disc(&mut self, [cx, cy]: Point, radius: f32) {
        // A disc smaller than a pixel fades instead of shrinking, so that it does not flicker as it moves.
        let (reach, most) = (radius.max(0.5) + 0.5, (2.0 * radius).clamp(0.0, 1.0));
        if (cx + cy + radius).is_finite() {
            let coverage = |[x, y]: Point| (reach - ((x - cx).powi(2) + (y - cy).powi(2)).sqrt()) * most;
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
        let inverse = 1.0 / squared.max(1e-12);
        let across = |y: f32| {
            let x_at = |y: f32| ax + dx * ((y - ay) / dy).clamp(0.0, 1.0);
            let (from, to) = if dy.abs() < 1e-6 { (ax, bx) } else { (x_at(y - reach), x_at(y + reach)) };
            [from.min(to) - reach, from.max(to) + reach]
        };
        let coverage = |[x, y]: Point| {
            let along = (((x - ax) * dx + (y - ay) * dy) * inverse).clamp(0.0, 1.0);
            (reach - ((x - ax - along * dx).powi(2) + (y - ay - along * dy).powi(2)).sqrt()) * most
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
