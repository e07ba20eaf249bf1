//! What fills a frame before shapes are drawn on it.

use crate::{ColorMap, Grid, Raster, Result, Rgba, require};

pub enum Backdrop {
    Color(Rgba),
    /// Grey, red and green, or red, green and blue, each as a plane of cells.
    Image {
        shape: [usize; 2],
        planes: Vec<Vec<u8>>,
    },
    /// Red, green, blue and perhaps one more shade for each cell in turn.
    Interleaved {
        shape: [usize; 2],
        shades: Vec<u8>,
    },
    /// Values from 0 to 1 as colours, interpolated between cells.
    Contour {
        shape: [usize; 2],
        values: Vec<f32>,
        colors: ColorMap,
        normalize: bool,
    },
    Rendered(Raster<Rgba>),
}

fn shape_of(grid: &Grid) -> Result<[usize; 2]> {
    let shape = grid.shape();
    require!(shape.len() == 2 && !shape.contains(&0), "an image needs two axes with cells, got shape {shape:?}");
    Ok([shape[0], shape[1]])
}

impl Backdrop {
    pub fn image(grid: &Grid) -> Result<Self> {
        let (shape, count) = (shape_of(grid)?, grid.components());
        require!((1..=4).contains(&count), "an image has 1 to 4 components (grey, RG, RGB or RGBA), got {count}");
        if let Some(flat) = grid.interleaved().filter(|_| count >= 3) {
            return Ok(Self::Interleaved { shape, shades: flat.shades(0)? });
        }
        let planes = (0..count.min(3)).map(|component| grid.shades(component)).collect::<Result<_>>()?;
        Ok(Self::Image { shape, planes })
    }

    /// With `normalize`, the colours cover the range of the finite values.
    pub fn contour(grid: &Grid, colors: ColorMap, normalize: bool) -> Result<Self> {
        Ok(Self::Contour { shape: shape_of(grid)?, values: grid.collect(0, |value| value as f32)?, colors, normalize })
    }

    pub(super) fn render(&self, [width, height]: [usize; 2]) -> Raster<Rgba> {
        let mut raster = Raster::new(width, height, if let Self::Color(color) = self { *color } else { [0; 4] });
        match self {
            Self::Color(_) => {}
            Self::Rendered(pixels) => raster.clone_from(pixels),
            Self::Image { shape, planes } => {
                // Packed first, so that turning columns into rows moves each pixel once.
                let cells: Vec<Rgba> = match &planes[..] {
                    [red, green, blue] => {
                        red.iter().zip(green).zip(blue).map(|((&r, &g), &b)| opaque(r, g, b)).collect()
                    }
                    [red, green] => red.iter().zip(green).map(|(&r, &g)| opaque(r, g, 0)).collect(),
                    _ => planes[0].iter().map(|&grey| opaque(grey, grey, grey)).collect(),
                };
                raster.cover(*shape, &cells);
            }
            Self::Interleaved { shape, shades } => {
                let count = shades.len() / (shape[0] * shape[1]);
                let cells: Vec<Rgba> =
                    shades.chunks_exact(count).map(|cell| [cell[0], cell[1], cell[2], 255]).collect();
                raster.cover(*shape, &cells);
            }
            Self::Contour { shape, values, colors, normalize } => {
                let finite = values.iter().copied().filter(|value| value.is_finite());
                let widen = |(min, max): (f32, f32), value: f32| (min.min(value), max.max(value));
                let (min, max) = if *normalize { finite.fold((f32::MAX, f32::MIN), widen) } else { (0.0, 1.0) };
                let table: Vec<_> = colors.levels(256).collect();
                let gain = 255.0 / (max - min);
                let rows: Vec<_> = neighbours(height, shape[1]).collect();
                let mut cells = Vec::with_capacity(width * height);
                for (left, right, across) in neighbours(width, shape[0]) {
                    let at = |j: usize| mix(values[left * shape[1] + j], values[right * shape[1] + j], across);
                    let level = |&(below, above, up): &_| ((mix(at(below), at(above), up) - min) * gain + 0.5) as u8;
                    cells.extend(rows.iter().map(level));
                }
                raster.stretch(raster.bounds(), [width, height], |cell| table[cells[cell] as usize]);
            }
        }
        raster
    }
}

/// As a word, which the compiler vectorises better than four bytes.
fn opaque(red: u8, green: u8, blue: u8) -> Rgba {
    (u32::from(red) | u32::from(green) << 8 | u32::from(blue) << 16 | 0xff << 24).to_le_bytes()
}

fn mix(from: f32, to: f32, share: f32) -> f32 {
    from + (to - from) * share
}

/// For each pixel along an axis, the cells to either side of it and how far it lies between them.
fn neighbours(pixels: usize, cells: usize) -> impl Iterator<Item = (usize, usize, f32)> {
    (0..pixels).map(move |pixel| {
        let at = (pixel * (cells - 1)) as f64 / (pixels - 1).max(1) as f64;
        (at as usize, at.ceil() as usize, at.fract() as f32)
    })
}
