//! Images as PNG, JPEG and BMP files.

use std::io::Cursor;

use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader};

use crate::{Error, Grid, MAX_CELLS, Raster, Result, Rgba, jpeg, require};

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
    let Some(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::Bmp)) =
        ImageFormat::from_extension(extension)
    else {
        return Err(Error::Input(format!("an image's name must end in .png, .jpg or .bmp, not in {extension:?}")));
    };
    if format == ImageFormat::Jpeg {
        return jpeg::encode(raster, if channels == 1 { jpeg::Kind::Grey } else { jpeg::Kind::Fine });
    }
    let (color, bytes): (_, Vec<u8>) = match channels {
        1 => (ExtendedColorType::L8, raster.map(|pixel| pixel[0]).pixels),
        4 => (ExtendedColorType::Rgba8, raster.pixels.as_flattened().to_vec()),
        _ => (ExtendedColorType::Rgb8, raster.map(|[r, g, b, _]| [r, g, b]).pixels.into_flattened()),
    };
    let mut file = Cursor::new(Vec::new());
    image::write_buffer_with_format(&mut file, &bytes, raster.width as u32, raster.height as u32, color, format)?;
    Ok(file.into_inner())
}

pub(crate) fn require_size([width, height]: [usize; 2]) -> Result<()> {
    require!(width * height <= MAX_CELLS, "it has {width} x {height} pixels, and the limit is {MAX_CELLS} in all");
    Ok(())
}

/// Decodes a file to rows of bytes, the top one first, with their height, width and number of channels.
/// With 0 `channels`, there are as many as the file has.
pub fn decode(file: &[u8], channels: usize) -> Result<(Vec<u8>, [usize; 3])> {
    require!(channels <= 4, "channels must be between 0 and 4, got {channels}");
    let image = match image::guess_format(file)? {
        ImageFormat::Jpeg => jpeg::decode(file)?,
        format => {
            let decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder()?;
            require_size(<[u32; 2]>::from(decoder.dimensions()).map(|side| side as usize))?;
            DynamicImage::from_decoder(decoder)?
        }
    };
    let (width, height) = (image.width() as usize, image.height() as usize);
    let channels = if channels == 0 { image.color().channel_count().into() } else { channels };
    // Taichi's weights, which are those of ITU-R BT.601.
    let grey = |[r, g, b, _]: Rgba| ((77 * u32::from(r) + 150 * u32::from(g) + 29 * u32::from(b)) >> 8) as u8;
    let bytes = match channels {
        1 => image.into_rgba8().pixels().map(|pixel| grey(pixel.0)).collect(),
        2 => image.into_rgba8().pixels().flat_map(|pixel| [grey(pixel.0), pixel[3]]).collect(),
        3 => image.into_rgb8().into_raw(),
        _ => image.into_rgba8().into_raw(),
    };
    Ok((bytes, [height, width, channels]))
}
