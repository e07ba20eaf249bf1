//! Colours and colour maps.

use crate::{Error, Result, require};

/// Red, green, blue and opacity. The colour is not multiplied by the opacity.
pub type Rgba = [u8; 4];

/// The opaque colour `0xRRGGBB`.
pub const fn hex(color: u32) -> Rgba {
    let [_, red, green, blue] = color.to_be_bytes();
    [red, green, blue, 255]
}

enum Source {
    Forward(colorous::Gradient),
    Backward(colorous::Gradient),
    Stops(&'static [u32]),
}

/// Names are Matplotlib's.
const MAPS: &[(&str, Source)] = &[
    ("viridis", Source::Forward(colorous::VIRIDIS)),
    ("plasma", Source::Forward(colorous::PLASMA)),
    ("inferno", Source::Forward(colorous::INFERNO)),
    ("magma", Source::Forward(colorous::MAGMA)),
    ("cividis", Source::Forward(colorous::CIVIDIS)),
    ("turbo", Source::Forward(colorous::TURBO)),
    ("cubehelix", Source::Forward(colorous::CUBEHELIX)),
    ("gray", Source::Stops(&[0x000000, 0xffffff])),
    ("hot", Source::Stops(&[0x0a0000, 0x5a0000, 0xad0000, 0xff0000, 0xff5500, 0xffaa00, 0xffff00, 0xffff80, 0xffffff])),
    ("jet", Source::Stops(&[0x000080, 0x0000ff, 0x0080ff, 0x00ffff, 0x80ff80, 0xffff00, 0xff8000, 0xff0000, 0x800000])),
    ("Blues", Source::Forward(colorous::BLUES)),
    ("Greens", Source::Forward(colorous::GREENS)),
    ("Reds", Source::Forward(colorous::REDS)),
    ("RdBu", Source::Forward(colorous::RED_BLUE)),
    ("BrBG", Source::Forward(colorous::BROWN_GREEN)),
    ("PuOr", Source::Backward(colorous::PURPLE_ORANGE)),
    ("Spectral", Source::Forward(colorous::SPECTRAL)),
    ("coolwarm", Source::Stops(&[0x3b4cc0, 0x8db0fe, 0xdddddd, 0xf49a7b, 0xb40426])),
];

/// Evenly spaced colours, from the lowest value to the highest.
#[derive(Clone, Debug)]
pub struct ColorMap(Vec<Rgba>);

impl ColorMap {
    pub fn new(colors: Vec<Rgba>) -> Result<Self> {
        require!(colors.len() >= 2, "a colour map needs at least 2 colours, got {}", colors.len());
        Ok(Self(colors))
    }

    /// A built-in map. The suffix `_r` reverses it.
    pub fn named(name: &str) -> Result<Self> {
        let base = name.strip_suffix("_r").unwrap_or(name);
        let Some((_, source)) = MAPS.iter().find(|(known, _)| known.eq_ignore_ascii_case(base)) else {
            let names: Vec<_> = MAPS.iter().map(|(name, _)| *name).collect();
            return Err(Error::Input(format!(
                "unknown colour map {name:?}; choose from {} (add _r to reverse one), or pass a Matplotlib colormap",
                names.join(", ")
            )));
        };
        let sample = |gradient: &colorous::Gradient, step| {
            let color = gradient.eval_rational(step, 256);
            [color.r, color.g, color.b, 255]
        };
        let mut colors: Vec<_> = match source {
            Source::Forward(gradient) => (0..256).map(|step| sample(gradient, step)).collect(),
            Source::Backward(gradient) => (0..256).rev().map(|step| sample(gradient, step)).collect(),
            Source::Stops(stops) => stops.iter().map(|&stop| hex(stop)).collect(),
        };
        if base != name {
            colors.reverse();
        }
        Ok(Self(colors))
    }

    /// One colour, from transparent to opaque.
    pub(crate) fn fade([red, green, blue, _]: Rgba) -> Self {
        Self(vec![[red, green, blue, 0], [red, green, blue, 255]])
    }

    /// `count` colours that cover the map evenly.
    pub fn levels(&self, count: usize) -> impl Iterator<Item = Rgba> {
        let last = self.0.len() - 1;
        (0..count).map(move |level| {
            let at = (level * last) as f32 / (count - 1) as f32;
            let below = (at as usize).min(last - 1);
            let (low, high, share) = (self.0[below], self.0[below + 1], at - below as f32);
            std::array::from_fn(|part| (low[part] as f32 * (1.0 - share) + high[part] as f32 * share + 0.5) as u8)
        })
    }
}
