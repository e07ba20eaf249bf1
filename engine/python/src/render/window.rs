//! The frames of windows. Recording keeps the GIL, since it is brief; rendering lets go of it.

use fieldnote_render::window::{self, Backdrop, Layer, Light, Primitive, Scene};
use fieldnote_render::{files, hex};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::buffer::{Array, new_floats};
use super::{Colors, raise};

fn primitive(corners: usize) -> PyResult<Primitive> {
    let known = [Primitive::Point, Primitive::Line, Primitive::Triangle];
    known
        .into_iter()
        .find(|&primitive| primitive as usize == corners)
        .ok_or_else(|| PyValueError::new_err("a shape has 1 to 3 corners"))
}

/// The first two items of a tuple, an array or a vector.
struct Point([f32; 2]);

impl FromPyObject<'_, '_> for Point {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self([object.get_item(0)?.extract()?, object.get_item(1)?.extract()?]))
    }
}

/// Points, lines or triangles. The first axis of each array runs over the vertices.
#[pyclass(module = "fieldnote._core")]
pub struct Shapes(Option<window::Shapes>);

#[pymethods]
impl Shapes {
    #[new]
    fn new(
        corners: usize,
        positions: Vec<Array>,
        colors: Array,
        radii: Array,
        indices: Option<Array>,
    ) -> PyResult<Self> {
        let indices = indices.as_ref().map(|indices| indices.grid(0)).transpose()?;
        let positions = positions.iter().map(|list| list.cells(1)).collect::<PyResult<Vec<_>>>()?;
        let (colors, radii) = (colors.cells(1)?, radii.grid(0)?);
        let shapes = window::Shapes::new(primitive(corners)?, &positions, &colors, &radii, indices.as_ref());
        Ok(Self(Some(shapes.map_err(raise)?)))
    }
}

/// Hands over what a Python object holds, which saves copying it.
fn take<T>(held: &mut Option<T>) -> PyResult<T> {
    held.take().ok_or_else(|| PyValueError::new_err("these shapes have been drawn already"))
}

/// Shapes in a three-dimensional scene.
#[pyclass(module = "fieldnote._core")]
pub struct Body(Option<window::Body>);

#[pymethods]
impl Body {
    #[new]
    #[pyo3(signature = (shapes, normals = None, transforms = None, two_sided = false, wireframe = false))]
    fn new(
        shapes: &mut Shapes,
        normals: Option<Array>,
        transforms: Option<Array>,
        two_sided: bool,
        wireframe: bool,
    ) -> PyResult<Self> {
        let [normals, transforms] =
            [&normals, &transforms].map(|array| array.as_ref().map(|array| array.cells(1)).transpose());
        let mut body =
            window::Body::new(take(&mut shapes.0)?, normals?.as_ref(), transforms?.as_ref()).map_err(raise)?;
        (body.two_sided, body.wireframe) = (two_sided, wireframe);
        Ok(Self(Some(body)))
    }
}

/// Colours are `0xRRGGBB`, and positions lie in the unit square.
#[pyclass(module = "fieldnote._core")]
pub struct Frame(window::Frame);

#[pymethods]
impl Frame {
    #[new]
    fn new(size: [usize; 2], background: u32) -> PyResult<Self> {
        window::Frame::new(size, hex(background)).map(Self).map_err(raise)
    }

    fn set_background(&mut self, color: u32) {
        self.0.set_background(hex(color));
    }

    fn image(&mut self, image: Array) -> PyResult<()> {
        self.0.cover(Backdrop::image(&image.cells(2)?).map_err(raise)?);
        Ok(())
    }

    fn contour(&mut self, values: Array, colors: Colors, normalize: bool) -> PyResult<()> {
        self.0.cover(Backdrop::contour(&values.grid(0)?, colors.resolve()?, normalize).map_err(raise)?);
        Ok(())
    }

    fn circle(&mut self, centre: Point, color: u32, radius: f32) -> PyResult<()> {
        self.0.add_shape(Primitive::Point, &[centre.0], hex(color), radius).map_err(raise)
    }

    fn line(&mut self, from: Point, to: Point, color: u32, radius: f32) -> PyResult<()> {
        self.0.add_shape(Primitive::Line, &[from.0, to.0], hex(color), radius).map_err(raise)
    }

    fn triangle(&mut self, a: Point, b: Point, c: Point, color: u32) -> PyResult<()> {
        self.0.add_shape(Primitive::Triangle, &[a.0, b.0, c.0], hex(color), 0.0).map_err(raise)
    }

    /// `unit` is the number of pixels in a radius of 1.
    fn shapes(&mut self, shapes: &mut Shapes, unit: f32) -> PyResult<()> {
        let mut shapes = take(&mut shapes.0)?;
        shapes.scale_radii(unit);
        self.0.add(Layer::Shapes(shapes)).map_err(raise)
    }

    fn text(&mut self, text: String, corner: Point, size: f32, color: u32) -> PyResult<()> {
        self.0.add(Layer::Text { text, corner: corner.0, size, color: hex(color) }).map_err(raise)
    }

    fn scene(
        &mut self,
        mut bodies: Vec<PyRefMut<'_, Body>>,
        view: [[f32; 4]; 4],
        projection: [[f32; 4]; 4],
        ambient: [f32; 3],
        lights: Vec<([f32; 3], [f32; 3])>,
    ) -> PyResult<()> {
        let bodies = bodies.iter_mut().map(|body| take(&mut body.0)).collect::<PyResult<_>>()?;
        let lights = lights.into_iter().map(|(position, color)| Light { position, color }).collect();
        self.0.add(Layer::Scene(Scene { bodies, view, projection, ambient, lights })).map_err(raise)
    }

    /// The frame as a file whose name has this extension.
    fn encode(&self, py: Python<'_>, extension: &str) -> PyResult<Vec<u8>> {
        py.detach(|| files::encode_raster(&self.0.render(), 3, extension).map_err(raise))
    }

    /// The frame as a PNG or a JPEG, made quickly.
    fn preview(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        py.detach(|| self.0.preview().map_err(raise))
    }

    /// A NumPy array of shape (width, height, 4), with RGBA from 0 to 1.
    fn pixels<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let raster = py.detach(|| self.0.render());
        new_floats(py, [raster.width, raster.height, 4], |floats| raster.write_columns(floats))
    }

    /// Rows of `f32`, the top one first.
    fn depths(&self, py: Python<'_>) -> Vec<u8> {
        py.detach(|| self.0.depth().pixels.into_iter().flat_map(f32::to_ne_bytes).collect())
    }
}
