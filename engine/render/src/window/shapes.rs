//! Lists of points, lines and triangles, and how they look in two dimensions.

use glam::{Vec2, Vec3};

use crate::color::hex;
use crate::raster::{Brush, centres};
use crate::{Grid, Raster, Result, Rgba, require};

/// The value is the number of corners.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Primitive {
    Point = 1,
    Line = 2,
    Triangle = 3,
}

pub struct Shapes {
    pub(super) primitive: Primitive,
    pub(super) positions: Vec<Vec3>,
    /// One for all vertices, or one for each. The same goes for `radii`.
    colors: Vec<Rgba>,
    radii: Vec<f32>,
    /// The vertex at each corner. Without these, vertices are taken in order.
    indices: Option<Vec<u32>>,
}

/// A list of 2- or 3-vectors.
pub(super) fn vectors(grid: &Grid, what: &str) -> Result<Vec<Vec3>> {
    let count = grid.components();
    require!(matches!(count, 2 | 3), "{what} must have 2 or 3 components, got {count}");
    let [x, y] = [0, 1].map(|component| grid.collect(component, |value| value as f32));
    let z = if count == 3 { grid.collect(2, |value| value as f32) } else { vec![0.0; x.len()] };
    Ok(x.iter().zip(y).zip(z).map(|((&x, y), z)| Vec3::new(x, y, z)).collect())
}

impl Shapes {
    /// A colour with one component is `0xRRGGBB`.
    pub fn new(
        primitive: Primitive,
        positions: &Grid,
        colors: &Grid,
        radii: &Grid,
        indices: Option<&Grid>,
    ) -> Result<Self> {
        let positions = vectors(positions, "positions")?;
        let colors: Vec<_> = match colors.components() {
            1 => colors.collect(0, |color| hex(color as i64 as u32)),
            count => {
                require!(matches!(count, 3 | 4), "a colour has 3 or 4 components, got {count}");
                let (red, green, blue) = (colors.shades(0)?, colors.shades(1)?, colors.shades(2)?);
                red.iter().zip(green).zip(blue).map(|((&r, g), b)| [r, g, b, 255]).collect()
            }
        };
        let radii = radii.collect(0, |radius| radius as f32);
        let count = positions.len();
        for (what, given) in [("colours", colors.len()), ("radii", radii.len())] {
            require!(given == 1 || given >= count, "got {given} {what} for {count} vertices");
        }
        let indices = indices.map(|grid| grid.collect(0, |index| index as i64));
        for &index in indices.iter().flatten() {
            require!((0..count as i64).contains(&index), "index {index} is outside the {count} vertices");
        }
        let indices = indices.map(|indices| indices.into_iter().map(|index| index as u32).collect());
        Ok(Self { primitive, positions, colors, radii, indices })
    }

    /// Shapes of one colour and radius in the plane.
    pub fn plain(primitive: Primitive, corners: &[[f32; 2]], color: Rgba, radius: f32) -> Self {
        let positions = corners.iter().map(|&[x, y]| Vec3::new(x, y, 0.0)).collect();
        Self { primitive, positions, colors: vec![color], radii: vec![radius], indices: None }
    }

    pub fn scale_radii(&mut self, factor: f32) {
        self.radii.iter_mut().for_each(|radius| *radius *= factor);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.positions[..])
            + 4 * (self.colors.len() + self.radii.len() + self.indices.as_ref().map_or(0, Vec::len))
    }

    pub(super) fn color(&self, vertex: usize) -> Rgba {
        self.colors[vertex.min(self.colors.len() - 1)]
    }

    pub(super) fn radius(&self, vertex: usize) -> f32 {
        self.radii[vertex.min(self.radii.len() - 1)]
    }

    /// The vertices of each shape with `N` corners.
    pub(super) fn corners<const N: usize>(&self) -> impl Iterator<Item = [usize; N]> {
        let count = self.indices.as_ref().map_or(self.positions.len(), Vec::len) / N;
        let vertex = |corner: usize| self.indices.as_ref().map_or(corner, |indices| indices[corner] as usize);
        (0..count).map(move |shape| std::array::from_fn(|corner| vertex(shape * N + corner)))
    }

    /// Draws the shapes with the unit square as the whole raster, and radii in pixels.
    pub(super) fn draw_flat(&self, raster: &mut Raster<Rgba>) {
        let (rect, size) = (raster.bounds(), Vec2::new(raster.width as f32, raster.height as f32));
        let place = |vertex: usize| Vec2::new(self.positions[vertex].x, 1.0 - self.positions[vertex].y) * size;
        match self.primitive {
            Primitive::Point => {
                for [point] in self.corners() {
                    raster.pen(rect, self.color(point)).disc(place(point).into(), self.radius(point));
                }
            }
            Primitive::Line => {
                for [from, to] in self.corners() {
                    let (start, end, colors) = (place(from), place(to), [from, to].map(|vertex| self.color(vertex)));
                    // A change of colour is drawn in steps of a few pixels.
                    let steps =
                        if colors[0] == colors[1] { 1 } else { (start.distance(end) as usize / 4).clamp(2, 64) };
                    for step in 0..steps {
                        let mut color = colors[0];
                        colors[1].blend(&mut color, (step as f32 + 0.5) / steps as f32);
                        let [a, b] = [step, step + 1].map(|step| start.lerp(end, step as f32 / steps as f32).into());
                        raster.pen(rect, color).line(a, b, self.radius(from));
                    }
                }
            }
            Primitive::Triangle => {
                for corners in self.corners() {
                    let [a, b, c] = corners.map(|vertex| unpack(self.color(vertex)));
                    fill_triangle([rect.width, rect.height], corners.map(place), |pixel, share| {
                        raster.pixels[pixel] = pack(a * share.x + b * share.y + c * share.z);
                    });
                }
            }
        }
    }
}

pub(super) fn unpack([red, green, blue, _]: Rgba) -> Vec3 {
    Vec3::new(red.into(), green.into(), blue.into())
}

pub(super) fn pack(color: Vec3) -> Rgba {
    [(color.x + 0.5) as u8, (color.y + 0.5) as u8, (color.z + 0.5) as u8, 255]
}

/// Visits the pixels whose centres lie in a triangle, with each corner's share in them.
pub(super) fn fill_triangle([width, height]: [usize; 2], corners: [Vec2; 3], mut visit: impl FnMut(usize, Vec3)) {
    let [a, b, c] = corners;
    let area = (b - a).perp_dot(c - a);
    if !area.is_normal() {
        return;
    }
    let (low, high) = (a.min(b).min(c), a.max(b).max(c));
    for y in centres(low.y - 0.01, high.y + 0.01, 0..height) {
        let mut entered = false;
        for x in centres(low.x - 0.01, high.x + 0.01, 0..width) {
            let [a, b, c] = corners.map(|corner| corner - Vec2::new(x as i32 as f32 + 0.5, y as i32 as f32 + 0.5));
            // Two triangles get exactly opposite values for the edge they share, so no pixel falls between them.
            let share = Vec3::new(b.perp_dot(c), c.perp_dot(a), a.perp_dot(b)) * area.signum();
            if share.min_element() >= 0.0 {
                entered = true;
                visit(y * width + x, share / share.element_sum());
            } else if entered {
                break;
            }
        }
    }
}
