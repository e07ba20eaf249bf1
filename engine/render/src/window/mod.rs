//! The frames of a window.
//!
//! A [`Frame`] only records what is to be drawn, with a copy of the data. That is all the simulation's thread pays:
//! another thread renders the frame later, or nobody does if the viewer has moved on.

mod backdrop;
mod scene;
mod shapes;
mod solids;
mod triangle;

pub use backdrop::Backdrop;
pub use scene::{Body, Light, Scene};
pub use shapes::{Primitive, Shapes};

use crate::{MAX_SIDE, Picture, Raster, Result, Rgba, jpeg, require};

/// A frame that is drawn on and never shown is rendered, to free its record, at about this many bytes.
const RECORD_LIMIT: usize = 256 << 20;

pub enum Layer {
    Shapes(Shapes),
    /// `corner` is the top left of the text, in the unit square, and `size` the height of a line in pixels.
    Text {
        text: String,
        corner: [f32; 2],
        size: f32,
        color: Rgba,
    },
    Scene(Scene),
}

pub struct Frame {
    size: [usize; 2],
    backdrop: Backdrop,
    layers: Vec<Layer>,
    bytes: usize,
}

impl Frame {
    pub fn new(size: [usize; 2], background: Rgba) -> Result<Self> {
        require!(
            size.iter().all(|side| (1..=MAX_SIDE).contains(side)),
            "a window's sides must be between 1 and {MAX_SIDE} pixels, got {size:?}"
        );
        Ok(Self { size, backdrop: Backdrop::Color(background), layers: Vec::new(), bytes: 0 })
    }

    /// Covers all that was drawn.
    pub fn cover(&mut self, backdrop: Backdrop) {
        (self.backdrop, self.bytes) = (backdrop, 0);
        self.layers.clear();
    }

    /// Changes the colour behind what is drawn.
    pub fn set_background(&mut self, color: Rgba) {
        if let Backdrop::Color(background) = &mut self.backdrop {
            *background = color;
        }
    }

    pub fn add(&mut self, layer: Layer) -> Result<()> {
        if self.bytes > RECORD_LIMIT {
            self.cover(Backdrop::Rendered(self.render()));
        }
        self.bytes += size_of::<Layer>()
            + match &layer {
                Layer::Shapes(shapes) => shapes.bytes(),
                Layer::Text { text, size, .. } => {
                    require!((0.0..=2000.0).contains(size), "font_size must be between 0 and 2000, got {size}");
                    text.len()
                }
                Layer::Scene(scene) => scene.bodies.iter().map(|body| body.shapes.bytes()).sum(),
            };
        self.layers.push(layer);
        Ok(())
    }

    /// Adds one point, line or triangle. A run of one kind shares a layer.
    pub fn add_shape(&mut self, primitive: Primitive, corners: &[[f32; 2]], color: Rgba, radius: f32) -> Result<()> {
        match self.layers.last_mut() {
            Some(Layer::Shapes(run)) if run.is_run_of(primitive) && self.bytes <= RECORD_LIMIT => {
                let before = run.bytes();
                run.push(corners, color, radius);
                self.bytes += run.bytes() - before;
                Ok(())
            }
            _ => {
                let mut run = Shapes::empty(primitive);
                run.push(corners, color, radius);
                self.add(Layer::Shapes(run))
            }
        }
    }

    pub fn render(&self) -> Raster<Rgba> {
        let mut raster = self.backdrop.render(self.size);
        for layer in &self.layers {
            match layer {
                Layer::Shapes(shapes) => shapes.draw_flat(&mut raster),
                Layer::Scene(scene) => raster = scene.draw(&raster, false).colors(),
                Layer::Text { text, corner, size, color } => {
                    let (left, top) = (corner[0] * raster.width as f32, (1.0 - corner[1]) * raster.height as f32);
                    // The bound keeps whole pixels exact in an f32, and lets no NaN through.
                    if left.abs() < 1e6 && top.abs() < 1e6 {
                        let mut pen = raster.pen(raster.bounds(), *color);
                        for (row, line) in text.lines().enumerate().take(MAX_SIDE) {
                            pen.text(line, [left, top + (row as f32 + 0.8) * size], 0.8 * size);
                        }
                    }
                }
            }
        }
        raster
    }

    /// The frame for a browser, encoded quickly: a sharp PNG if it is plain enough to be small, and otherwise a JPEG.
    pub fn preview(&self) -> Result<Vec<u8>> {
        let raster = self.render();
        // The PNG pays for each pixel that differs from the one above it. Some of the rows tell how many do.
        let rows = (1..raster.height).step_by(7);
        let changes = |y: usize| raster.row(y - 1).iter().zip(raster.row(y)).filter(|(above, it)| above != it).count();
        let is_plain = 8 * rows.clone().map(changes).sum::<usize>() <= rows.len() * raster.width;
        if is_plain { Picture::Full(raster).png() } else { jpeg::encode(&raster, jpeg::Kind::Quick) }
    }

    /// The depth of the last scene at each pixel: 1 at the near plane, and 0 at the far plane or where nothing is.
    pub fn depth(&self) -> Raster<f32> {
        let scene =
            self.layers.iter().rev().find_map(|layer| if let Layer::Scene(scene) = layer { Some(scene) } else { None });
        let [width, height] = self.size;
        let depths = |scene: &Scene| scene.draw(&Raster::new(width, height, [0; 4]), true).depths();
        scene.map_or_else(|| Raster::new(width, height, 0.0), depths)
    }
}
