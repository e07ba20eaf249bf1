//! Pictures of fields, drawn in memory: plots with axes and a colour bar, animations, and the frames of windows.
//!
//! Input is a [`Grid`], a borrowed array of any type and strides. Index `[i, j]` is drawn with `i` to the right
//! and `j` upwards.

#![forbid(unsafe_code)]

mod animation;
mod color;
mod encode;
pub mod files;
mod grid;
mod jpeg;
pub mod plot;
mod raster;
mod reduce;
pub mod remote;
mod text;
pub mod window;

pub use animation::Animation;
pub use color::{ColorMap, Rgba, hex};
pub use encode::Picture;
pub use grid::{Axis, Dtype, Grid};
pub use raster::Raster;

/// The longest side of any picture, in pixels.
pub const MAX_SIDE: usize = 8192;
/// The most pixels of an image that is read, written or shown as it is, and the most vertices of one drawing call.
pub const MAX_CELLS: usize = 1 << 28;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's data or options cannot be drawn; the text says why.
    #[error("{0}")]
    Input(String),
    /// A [`remote::Remote`] failed.
    #[error("{0}")]
    Device(String),
    #[error(transparent)]
    Png(#[from] png::EncodingError),
    #[error(transparent)]
    Jpeg(#[from] std::io::Error),
    #[error(transparent)]
    Image(#[from] image::ImageError),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Input`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Input(format!($($message)+)));
        }
    };
}
pub(crate) use require;
