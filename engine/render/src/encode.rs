//! Finished pictures and their encodings.

use crate::{Raster, Result, Rgba};

pub enum Picture {
    /// A quarter of the bytes of full colour to filter and compress, which is where a snapshot's time goes.
    Indexed(Raster<u8>, Box<[Rgba; 256]>),
    Full(Raster<Rgba>),
}

impl Picture {
    pub fn size(&self) -> [usize; 2] {
        match self {
            Self::Indexed(raster, _) => [raster.width, raster.height],
            Self::Full(raster) => [raster.width, raster.height],
        }
    }

    pub fn into_full(self) -> Raster<Rgba> {
        match self {
            Self::Indexed(raster, palette) => raster.map(|index| palette[index as usize]),
            Self::Full(raster) => raster,
        }
    }

    /// Sets pictures side by side, in rows of about `width` pixels.
    pub fn tile(pictures: Vec<Self>, width: usize) -> Self {
        let (mut x, mut y, mut right, mut bottom) = (0, 0, 1, 1);
        let mut placed = Vec::new();
        for raster in pictures.into_iter().map(Self::into_full) {
            if x > 0 && x + raster.width > width {
                (x, y) = (0, bottom + 8);
            }
            (right, bottom) = (right.max(x + raster.width), bottom.max(y + raster.height));
            let next = x + raster.width + 16;
            placed.push((x, y, raster));
            x = next;
        }
        let mut sheet = Raster::new(right, bottom, [0; 4]);
        for (left, top, raster) in placed {
            for y in 0..raster.height {
                sheet.row_mut(top + y)[left..][..raster.width].copy_from_slice(raster.row(y));
            }
        }
        Self::Full(sheet)
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let (data, palette) = match self {
            Self::Indexed(raster, palette) => (&raster.pixels[..], Some(&**palette)),
            Self::Full(raster) => (raster.pixels.as_flattened(), None),
        };
        let mut file = Vec::new();
        let mut encoder = png_encoder(&mut file, self.size(), palette);
        encoder.set_compression(png::Compression::Fastest);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(data)?;
        writer.finish()?;
        Ok(file)
    }
}

pub(crate) fn png_encoder<'a>(
    file: &'a mut Vec<u8>,
    [width, height]: [usize; 2],
    palette: Option<&[Rgba; 256]>,
) -> png::Encoder<'static, &'a mut Vec<u8>> {
    let mut encoder = png::Encoder::new(file, width as u32, height as u32);
    encoder.set_color(if palette.is_some() { png::ColorType::Indexed } else { png::ColorType::Rgba });
    if let Some(palette) = palette {
        encoder.set_palette(palette.iter().flat_map(|color| &color[..3]).copied().collect::<Vec<_>>());
        encoder.set_trns(palette.map(|color| color[3]).to_vec());
    }
    encoder
}
