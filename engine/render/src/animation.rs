//! A series of plots as one animated PNG, which every browser plays without a script, a codec or a kernel.

use std::collections::HashMap;

use crate::encode::png_encoder;
use crate::plot::{self, Options, Plot};
use crate::raster::Rect;
use crate::{Grid, Picture, Raster, Result, Rgba, require};

/// Frames wait in reduced form until the last has come, because all of them share one colour range.
const MEMORY_LIMIT: usize = 2 << 30;

pub struct Animation {
    options: Options,
    expected: usize,
    shape: Vec<usize>,
    frames: Vec<Plot>,
}

impl Animation {
    pub fn new(options: Options, expected: usize) -> Self {
        Self { options, expected, shape: Vec::new(), frames: Vec::new() }
    }

    pub fn record(&mut self, grid: &Grid) -> Result<()> {
        let shape = [grid.shape(), vec![grid.components()]].concat();
        if self.frames.is_empty() {
            self.shape.clone_from(&shape);
        }
        require!(shape == self.shape, "the field changed its shape in frame {}", self.frames.len());
        let frame = Plot::new(grid, &self.options)?;
        let most = MEMORY_LIMIT / frame.bytes().max(1);
        require!(
            self.expected <= most,
            "at most {most} frames of this size fit the limit of 2 GiB; ask for fewer frames or a smaller size"
        );
        self.frames.push(frame);
        Ok(())
    }

    /// The file and its caption.
    pub fn finish(&self, fps: f64) -> Result<(Vec<u8>, String)> {
        require!(!self.frames.is_empty(), "an animation needs at least one frame");
        let count = self.frames.len();
        let mut statistics = self.frames[0].statistics.clone();
        self.frames.iter().for_each(|frame| statistics.cover(&frame.statistics));
        let draw = |index: usize| {
            // Figure spaces are as wide as digits, so that the layout stays put.
            let counter = format!("frame {:\u{2007}>digits$}/{count}", index + 1, digits = count.to_string().len());
            self.frames[index].draw_within(&self.options, &statistics, Some(counter))
        };

        let first = draw(0)?;
        let size = first.size();
        let mut palette = match first {
            Picture::Indexed(_, colors) => Palette::new(*colors),
            Picture::Full(_) => {
                let some: Result<Vec<_>> = (0..count).step_by(count.div_ceil(8)).map(draw).collect();
                Palette::fit(some?.into_iter().flat_map(|picture| picture.into_full().pixels.into_iter().step_by(7)))
            }
        };

        let mut file = Vec::new();
        let mut encoder = png_encoder(&mut file, size, Some(&palette.colors));
        encoder.set_animated(count as u32, 0)?;
        encoder.set_frame_delay((1000.0 / fps).round().clamp(1.0, 65535.0) as u16, 1000)?;
        encoder.set_deflate_compression(png::DeflateCompression::Level(6));
        // Differences of neighbours pay only where neighbouring indices are similar colours.
        encoder.set_filter(if self.frames[0].is_smooth() { png::Filter::Up } else { png::Filter::NoFilter });
        let mut writer = encoder.write_header()?;
        let mut previous: Option<Raster<u8>> = None;
        for index in 0..count {
            let frame = match draw(index)? {
                Picture::Indexed(raster, _) => raster,
                Picture::Full(raster) => palette.index(&raster),
            };
            let rect = previous.map_or(frame.bounds(), |previous| changed(&previous, &frame));
            writer.reset_frame_position()?;
            writer.set_frame_dimension(rect.width as u32, rect.height as u32)?;
            writer.set_frame_position(rect.left as u32, rect.top as u32)?;
            let rows: Vec<_> = (rect.top..rect.bottom()).map(|y| &frame.row(y)[rect.left..rect.right()]).collect();
            writer.write_image_data(&rows.concat())?;
            previous = Some(frame);
        }
        writer.finish()?;
        Ok((file, format!("{}, {count} frames", self.frames[0].describe(&self.options, &statistics))))
    }
}

/// The smallest rectangle, of at least one pixel, outside which two frames agree.
fn changed(before: &Raster<u8>, after: &Raster<u8>) -> Rect {
    let (mut left, mut top, mut right, mut bottom) = (usize::MAX, usize::MAX, 0, 0);
    for y in 0..after.height {
        let mut differs = before.row(y).iter().zip(after.row(y)).map(|(old, new)| old != new);
        if let Some(first) = differs.clone().position(|differs| differs) {
            (left, top, bottom) = (left.min(first), top.min(y), y);
            right = right.max(differs.rposition(|differs| differs).unwrap_or(first));
        }
    }
    let (left, top) = (left.min(right), top.min(bottom));
    Rect { left, top, width: right - left + 1, height: bottom - top + 1 }
}

struct Palette {
    colors: [Rgba; 256],
    /// The index of each colour met so far, with two bits of each channel ignored.
    nearest: HashMap<Rgba, u8>,
}

impl Palette {
    fn new(colors: [Rgba; 256]) -> Self {
        Self { colors, nearest: HashMap::new() }
    }

    /// Keeps the colours of lettering and marks exact, and fits the rest to the opaque ones of `pixels`.
    fn fit(pixels: impl Iterator<Item = Rgba>) -> Self {
        let opaque: Vec<u8> = pixels.filter(|pixel| pixel[3] == 255).flatten().collect();
        let mut colors: Vec<_> = plot::fixed_colors().collect();
        let fitted = color_quant::NeuQuant::new(3, 256 - colors.len(), &opaque).color_map_rgba();
        colors.extend(fitted.as_chunks().0.iter().map(|&[red, green, blue, _]| [red, green, blue, 255]));
        Self::new(colors.try_into().expect("256 colours"))
    }

    fn index(&mut self, raster: &Raster<Rgba>) -> Raster<u8> {
        let mut pixels = Vec::with_capacity(raster.pixels.len());
        for run in raster.pixels.chunk_by(|a, b| a == b) {
            let index = *self.nearest.entry(run[0].map(|part| part >> 2)).or_insert_with(|| {
                let distance =
                    |color: Rgba| (0..4).map(|part| u32::from(color[part].abs_diff(run[0][part])).pow(2)).sum::<u32>();
                (0..=255).min_by_key(|&index| distance(self.colors[index as usize])).expect("256 colours")
            });
            pixels.extend(std::iter::repeat_n(index, run.len()));
        }
        Raster { width: raster.width, height: raster.height, pixels }
    }
}
