//! JPEG, through libjpeg-turbo's code.

use image::{DynamicImage, GrayImage, RgbImage};
use mozjpeg::{ColorSpace, Compress, Decompress};

use crate::{Error, Raster, Result, Rgba, require};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// For a moving picture: colour at half the resolution.
    Quick,
    Fine,
    Grey,
}

pub(crate) fn encode(raster: &Raster<Rgba>, kind: Kind) -> Result<Vec<u8>> {
    const LONGEST: usize = 65_500;
    let (width, height) = (raster.width, raster.height);
    require!(width.max(height) <= LONGEST, "a JPEG's side has at most {LONGEST} pixels, got {width} x {height}");
    let mut encoder = Compress::new(ColorSpace::JCS_EXT_RGBX);
    encoder.set_fastest_defaults();
    encoder.set_size(width, height);
    encoder.set_quality(if kind == Kind::Quick { 85.0 } else { 95.0 });
    match kind {
        Kind::Quick => encoder.set_chroma_sampling_pixel_sizes((2, 2), (2, 2)),
        Kind::Fine => encoder.set_chroma_sampling_pixel_sizes((1, 1), (1, 1)),
        Kind::Grey => encoder.set_color_space(ColorSpace::JCS_GRAYSCALE),
    }
    let mut started = encoder.start_compress(Vec::new())?;
    started.write_scanlines(raster.pixels.as_flattened())?;
    Ok(started.finish()?)
}

pub(crate) fn decode(file: &[u8]) -> Result<DynamicImage> {
    // The library reports a damaged file by unwinding.
    std::panic::catch_unwind(|| read(file)).unwrap_or_else(|cause| {
        Err(Error::Input(cause.downcast::<String>().map_or_else(|_| "it is damaged".into(), |text| *text)))
    })
}

fn read(file: &[u8]) -> Result<DynamicImage> {
    let decoder = Decompress::new_mem(file)?;
    crate::files::require_size(decoder.size().into())?;
    let (width, height) = (decoder.width() as u32, decoder.height() as u32);
    let image = match decoder.color_space() {
        ColorSpace::JCS_GRAYSCALE => {
            GrayImage::from_raw(width, height, decoder.grayscale()?.read_scanlines()?).map(DynamicImage::from)
        }
        // Inks are stored inverted, so each is the light that it lets through.
        ColorSpace::JCS_CMYK | ColorSpace::JCS_YCCK => {
            let inks: Vec<[u8; 4]> = decoder.to_colorspace(ColorSpace::JCS_CMYK)?.read_scanlines()?;
            let light = |&[c, m, y, k]: &[u8; 4]| [c, m, y].map(|ink| (u16::from(ink) * u16::from(k) / 255) as u8);
            RgbImage::from_raw(width, height, inks.iter().flat_map(light).collect()).map(DynamicImage::from)
        }
        _ => RgbImage::from_raw(width, height, decoder.rgb()?.read_scanlines()?).map(DynamicImage::from),
    };
    Ok(image.expect("every row was read"))
}
