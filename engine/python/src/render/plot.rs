//! Snapshots and animations.

use fieldnote_render::plot::{Numbering, Options, Plot, Size};
use fieldnote_render::{Grid, Picture};
use pyo3::prelude::*;

use super::buffer::Array;
use super::device::DeviceView;
use super::{Colors, raise};

/// The members of a struct are set in rows of this many pixels, which a notebook shows without shrinking them.
const SHEET_WIDTH: usize = 1000;

/// What a plot reads.
pub enum Source {
    Host(Array),
    Device(DeviceView),
}

impl FromPyObject<'_, '_> for Source {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.hasattr("field")? {
            DeviceView::of(&object).map(Self::Device)
        } else {
            object.extract().map(Self::Host)
        }
    }
}

impl Source {
    fn grid(&self, element_axes: usize) -> PyResult<Grid<'_>> {
        match self {
            Self::Host(array) => array.grid(element_axes),
            Self::Device(view) => Ok(view.grid(element_axes)),
        }
    }
}

#[derive(FromPyObject)]
enum PySize {
    Longest(usize),
    Exactly([usize; 2]),
}

#[pyclass(frozen, module = "fieldnote._core")]
pub struct PlotOptions(Options);

#[pymethods]
impl PlotOptions {
    #[new]
    fn new(
        heading: Vec<String>,
        numbering: Vec<(String, i64, i64)>,
        colors: Option<Colors>,
        limits: [Option<f64>; 2],
        size: Option<PySize>,
        compact: bool,
    ) -> PyResult<Self> {
        let numbering = numbering.into_iter().map(|(name, start, step)| Numbering { name, start, step }).collect();
        let size = size.map(|size| match size {
            PySize::Longest(side) => Size::Longest(side),
            PySize::Exactly(sides) => Size::Exactly(sides),
        });
        Ok(Self(Options {
            heading,
            numbering,
            colors: colors.map(Colors::resolve).transpose()?,
            limits,
            size,
            compact,
        }))
    }
}

/// Draws arrays side by side. Each comes with its number of element axes. Returns a PNG and the captions.
#[pyfunction]
pub fn plot(py: Python<'_>, parts: Vec<(Source, usize, Py<PlotOptions>)>) -> PyResult<(Vec<u8>, Vec<String>)> {
    py.detach(|| {
        let (mut pictures, mut captions) = (Vec::new(), Vec::new());
        for (array, element_axes, options) in &parts {
            let options = &options.get().0;
            let plot = Plot::new(&array.grid(*element_axes)?, options).map_err(raise)?;
            pictures.push(plot.draw(options).map_err(raise)?);
            captions.push(plot.caption(options));
        }
        let picture = if pictures.len() == 1 { pictures.remove(0) } else { Picture::tile(pictures, SHEET_WIDTH) };
        Ok((picture.png().map_err(raise)?, captions))
    })
}

#[pyclass(module = "fieldnote._core")]
pub struct Animation(fieldnote_render::Animation);

#[pymethods]
impl Animation {
    #[new]
    fn new(options: &PlotOptions, frames: usize) -> Self {
        Self(fieldnote_render::Animation::new(options.0.clone(), frames))
    }

    fn record(&mut self, py: Python<'_>, array: Source, element_axes: usize) -> PyResult<()> {
        py.detach(|| self.0.record(&array.grid(element_axes)?).map_err(raise))
    }

    /// Returns an animated PNG and its caption.
    fn finish(&self, py: Python<'_>, fps: f64) -> PyResult<(Vec<u8>, String)> {
        py.detach(|| self.0.finish(fps).map_err(raise))
    }
}
