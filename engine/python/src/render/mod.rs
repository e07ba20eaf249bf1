//! Python's view of `fieldnote-render`. Drawing and encoding run without the GIL.

mod buffer;
mod device;
mod files;
mod plot;
mod window;

use fieldnote_render::{ColorMap, Error, Rgba};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<plot::PlotOptions>()?;
    module.add_class::<plot::Animation>()?;
    module.add_class::<window::Frame>()?;
    module.add_class::<window::Shapes>()?;
    module.add_class::<window::Body>()?;
    module.add_function(wrap_pyfunction!(device::device_layout, module)?)?;
    module.add_function(wrap_pyfunction!(files::encode_image, module)?)?;
    module.add_function(wrap_pyfunction!(files::decode_image, module)?)?;
    module.add_function(wrap_pyfunction!(plot::plot, module)?)
}

fn raise(error: Error) -> PyErr {
    match error {
        Error::Input(message) => PyValueError::new_err(message),
        other => PyRuntimeError::new_err(other.to_string()),
    }
}

/// A colour map as Python gives it.
#[derive(FromPyObject)]
enum Colors {
    Name(String),
    Table(Vec<Rgba>),
}

impl Colors {
    fn resolve(self) -> PyResult<ColorMap> {
        match self {
            Self::Name(name) => ColorMap::named(&name),
            Self::Table(colors) => ColorMap::new(colors),
        }
        .map_err(raise)
    }
}
