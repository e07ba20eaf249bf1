//! The `fieldnote._core` extension module. Each submodule registers its own classes and functions.

mod devices;
mod engine;
mod jupyter;
mod render;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    devices::register(module)?;
    engine::register(module)?;
    render::register(module)?;
    jupyter::register(module)?;
    Ok(())
}
