//! Text in DejaVu Sans.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, GlyphId, PxScaleFont, ScaleFont};
use wide::f32x4;

use crate::raster::{Brush, Pen, Point, Raster};

static FONT: LazyLock<FontRef> =
    LazyLock::new(|| FontRef::try_from_slice(dejavu::sans::regular()).expect("a valid font"));

/// A glyph's coverage, and where its top left corner lies from the start of its baseline.
type Mask = (Point, Raster<f32>);

/// Glyphs are placed to this fraction of a pixel.
const PHASES: f32 = 4.0;
/// The cache starts afresh when it holds this many pixels.
const CACHE_PIXELS: usize = 1 << 20;

#[derive(Default)]
struct Cache {
    masks: HashMap<(GlyphId, u32, u8), Mask>,
    pixels: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// The font with an em of `size` pixels.
fn font(size: f32) -> PxScaleFont<&'static FontRef<'static>> {
    FONT.as_scaled(size * FONT.height_unscaled() / FONT.units_per_em().expect("a valid font"))
}

pub(crate) fn width(text: &str, size: f32) -> f32 {
    let font = font(size);
    text.chars().map(|letter| font.h_advance(font.glyph_id(letter))).sum()
}

impl Cache {
    fn mask(&mut self, glyph: GlyphId, size: f32, phase: u8) -> &Mask {
        if self.pixels > CACHE_PIXELS {
            *self = Self::default();
        }
        self.masks.entry((glyph, size.to_bits(), phase)).or_insert_with(|| {
            self.pixels += 64;
            let placed = glyph.with_scale_and_position(font(size).scale, (phase as f32 / PHASES, 0.0));
            let Some(outline) = FONT.outline_glyph(placed) else { return ([0.0; 2], Raster::new(0, 0, 0.0)) };
            let bounds = outline.px_bounds();
            let mut mask = Raster::new(bounds.width() as usize, bounds.height() as usize, 0.0);
            // Small unhinted letters look washed out at their true coverage.
            outline.draw(|x, y, coverage| mask.row_mut(y as usize)[x as usize] = coverage.powf(0.75));
            self.pixels += mask.pixels.len();
            ([bounds.min.x, bounds.min.y], mask)
        })
    }
}

impl<P: Copy, B: Brush<P>> Pen<'_, P, B> {
    /// Writes one line whose baseline starts at the given point.
    pub fn text(&mut self, text: &str, [mut x, baseline]: Point, size: f32) {
        let font = font(size);
        CACHE.with_borrow_mut(|cache| {
            for glyph in text.chars().map(|letter| font.glyph_id(letter)) {
                let (corner, mask) = cache.mask(glyph, size, ((x - x.floor()) * PHASES) as u8);
                let (left, top) = (x.floor() + corner[0], baseline.round() + corner[1]);
                let coverage = |x: f32x4, y: f32| {
                    let row = &mask.row((y - top) as usize)[(x.to_array()[0] - left) as usize..];
                    f32x4::from_array(std::array::from_fn(|at| row.get(at).copied().unwrap_or(0.0)))
                };
                self.shade([top, top + mask.height as f32], |_| [left, left + mask.width as f32], coverage);
                x += font.h_advance(glyph);
            }
        });
    }
}
