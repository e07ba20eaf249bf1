//! Images as PNG, JPEG and BMP files.

use std::io::Cursor;

use image::{DynamicImage, ExtendedColorType, ImageFormat};

use crate::{Error, Grid, Raster, Result, Rgba, require};

/// Encodes a grid with two axes and 1, 3 or 4 components, in the format that goes with a file name's `extension`.
pub fn encode(grid: &Grid, extension: &str) -> Result<Vec<u8>> {
    let (shape, count) = (grid.shape(), grid.components());
    require!(
        shape.len() == 2 && !shape.contains(&0) && matches!(count, 1 | 3 | 4),
        "an image has two axes and 1, 3 or 4 components, got shape {shape:?} with {count}"
    );
    let planes = (0..count).map(|component| grid.shades(component)).collect::<Result<Vec<_>>>()?;
    let mut raster = Raster::new(shape[0], shape[1], [0; 4]);
    raster
        .stretch(raster.bounds(), [shape[0], shape[1]], |cell| std::array::from_fn(|k| planes[k.min(count - 1)][cell]));
    encode_raster(&raster, count, extension)
}

/// Encodes the first 1, 3 or 4 `channels` of each pixel.
pub fn encode_raster(raster: &Raster<Rgba>, channels: usize, extension: &str) -> Result<Vec<u8>> {
    let Some(format) = ImageFormat::from_extension(extension).filter(ImageFormat::writing_enabled) else {
        return Err(Error::Input(format!("an image's name must end in .png, .jpg or .bmp, not in {extension:?}")));
    };
    let (color, bytes): (_, Vec<u8>) = match channels {
        1 => (ExtendedColorType::L8, raster.map(|pixel| pixel[0]).pixels),
        4 if format != ImageFormat::Jpeg => (ExtendedColorType::Rgba8, raster.pixels.as_flattened().to_vec()),
        _ => (ExtendedColorType::Rgb8, raster.map(|[r, g, b, _]| [r, g, b]).pixels.into_flattened()),
    };
    let (width, height) = (raster.width as u32, raster.height as u32);
    let mut file = Cursor::new(Vec::new());
    match format {
        ImageFormat::Jpeg => {
            image::codecs::jpeg::JpegEncoder::new_with_quality(&mut file, 95).encode(&bytes, width, height, color)?
        }
        _ => image::write_buffer_with_format(&mut file, &bytes, width, height, color, format)?,
    }
    Ok(file.into_inner())
}

/// Decodes a file to rows of bytes, the top one first, with their height, width and number of channels.
/// With 0 `channels`, there are as many as the file has.
pub fn decode(file: &[u8], channels: usize) -> Result<(Vec<u8>, [usize; 3])> {
    require!(channels <= 4, "channels must be between 0 and 4, got {channels}");
    let image: DynamicImage = image::load_from_memory(file).map_err(|error| Error::Input(error.to_string()))?;
    let channels = if channels == 0 { image.color().channel_count().into() } else { channels };
    let shape = [image.height() as usize, image.width() as usize, channels];
    let bytes = match channels {
        1 => image.into_luma8().into_raw(),
        2 => image.into_luma_alpha8().into_raw(),
        3 => image.into_rgb8().into_raw(),
        _ => image.into_rgba8().into_raw(),
    };
    Ok((bytes, shape))
}
