//! Lists of points, lines and triangles, and how they look in two dimensions.

use glam::{Vec2, Vec3, Vec4};
use wide::f32x4;

use super::triangle::Triangle;
use crate::color::hex;
use crate::raster::centres;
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
    let read = |component| grid.collect(component, |value| value as f32);
    let (x, y) = (read(0)?, read(1)?);
    let z = if count == 3 { read(2)? } else { vec![0.0; x.len()] };
    Ok(x.iter().zip(y).zip(z).map(|((&x, y), z)| Vec3::new(x, y, z)).collect())
}

impl Shapes {
    /// `positions` is one list of all vertices, or a list for each corner. A colour with one component is `0xRRGGBB`.
    pub fn new(
        primitive: Primitive,
        positions: &[Grid],
        colors: &Grid,
        radii: &Grid,
        indices: Option<&Grid>,
    ) -> Result<Self> {
        let mut lists = positions.iter().map(|list| vectors(list, "positions")).collect::<Result<Vec<_>>>()?;
        let lengths: Vec<_> = lists.iter().map(Vec::len).collect();
        let length = lengths.first().copied().unwrap_or(0);
        require!(lengths.iter().all(|&it| it == length), "the lists of corners must be equally long, got {lengths:?}");
        let positions = match &mut lists[..] {
            [all] => std::mem::take(all),
            lists => {
                let mut all = Vec::with_capacity(length * lists.len());
                (0..length).for_each(|shape| all.extend(lists.iter().map(|list| list[shape])));
                all
            }
        };
        let colors: Vec<_> = match colors.components() {
            1 => colors.collect(0, |color| hex(color as i64 as u32))?,
            count => {
                require!(matches!(count, 3 | 4), "a colour has 3 or 4 components, got {count}");
                let (red, green, blue) = (colors.shades(0)?, colors.shades(1)?, colors.shades(2)?);
                let opacity = if count == 4 { colors.shades(3)? } else { vec![255; red.len()] };
                red.iter().zip(green).zip(blue).zip(opacity).map(|(((&r, g), b), a)| [r, g, b, a]).collect()
            }
        };
        let radii = radii.collect(0, |radius| radius as f32)?;
        let count = positions.len();
        for (what, given) in [("colours", colors.len()), ("radii", radii.len())] {
            require!(given == 1 || given >= count, "got {given} {what} for {count} vertices");
        }
        let indices = indices.map(|grid| grid.collect(0, |index| index as i64)).transpose()?;
        for &index in indices.iter().flatten() {
            require!((0..count as i64).contains(&index), "index {index} is outside the {count} vertices");
        }
        let indices = indices.map(|indices| indices.into_iter().map(|index| index as u32).collect());
        Ok(Self { primitive, positions, colors, radii, indices })
    }

    pub(super) fn empty(primitive: Primitive) -> Self {
        Self { primitive, positions: Vec::new(), colors: Vec::new(), radii: Vec::new(), indices: None }
    }

    /// Whether [`Self::push`] can add such a shape.
    pub(super) fn is_run_of(&self, primitive: Primitive) -> bool {
        let count = self.positions.len();
        let is_whole = self.indices.is_none() && count.is_multiple_of(primitive as usize);
        self.primitive == primitive && is_whole && self.colors.len() == count && self.radii.len() == count
    }

    pub(super) fn push(&mut self, corners: &[[f32; 2]], color: Rgba, radius: f32) {
        self.positions.extend(corners.iter().map(|&[x, y]| Vec3::new(x, y, 0.0)));
        self.colors.resize(self.positions.len(), color);
        self.radii.resize(self.positions.len(), radius);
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

    /// As in Taichi, only a scene's spheres and meshes can be seen through.
    pub(super) fn opaque_color(&self, vertex: usize) -> Rgba {
        let [red, green, blue, _] = self.color(vertex);
        [red, green, blue, 255]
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
                    raster.pen(rect, self.opaque_color(point)).disc(place(point).into(), self.radius(point));
                }
            }
            Primitive::Line => {
                for [from, to] in self.corners() {
                    let (start, end) = (place(from), place(to));
                    let colors = [from, to].map(|vertex| unpack(self.opaque_color(vertex)));
                    // A change of colour is drawn in steps of a few pixels.
                    let steps =
                        if colors[0] == colors[1] { 1 } else { (start.distance(end) as usize / 4).clamp(2, 64) };
                    for step in 0..steps {
                        let color = pack(colors[0].lerp(colors[1], (step as f32 + 0.5) / steps as f32));
                        let [a, b] = [step, step + 1].map(|step| start.lerp(end, step as f32 / steps as f32).into());
                        raster.pen(rect, color).line(a, b, self.radius(from));
                    }
                }
            }
            Primitive::Triangle => {
                for corners in self.corners() {
                    if let Some(triangle) = Triangle::new(corners.map(place)) {
                        fill(raster, &triangle, corners.map(|vertex| self.opaque_color(vertex)));
                    }
                }
            }
        }
    }
}

#[inline]
pub(super) fn unpack(color: Rgba) -> Vec4 {
    color.map(f32::from).into()
}

#[inline]
pub(super) fn pack(color: Vec4) -> Rgba {
    let color = f32x4::from_array(color.into()).fast_max(f32x4::ZERO).fast_min(f32x4::splat(255.0));
    color.fast_round_int().to_array().map(|part| part as u8)
}

/// Colours the pixels whose centres lie in a triangle.
fn fill(raster: &mut Raster<Rgba>, triangle: &Triangle, colors: [Rgba; 3]) {
    let ([a, b, c], is_flat) = (colors.map(unpack), colors == [colors[0]; 3]);
    let rows = centres(triangle.top() - 0.01, triangle.bottom() + 0.01, 0..raster.height);
    for first in rows.clone().step_by(4) {
        let heights = f32x4::from_array([0.5, 1.5, 2.5, 3.5]) + first as i32 as f32;
        let [lefts, rights] = triangle.spans(heights).map(f32x4::to_array);
        for (y, (left, right)) in (first..rows.end).zip(lefts.into_iter().zip(rights)) {
            let columns = centres(left, right, 0..raster.width);
            let pixels = &mut raster.row_mut(y)[columns.clone()];
            if is_flat {
                pixels.fill(colors[0]);
                continue;
            }
            for (pixel, x) in pixels.iter_mut().zip(columns) {
                let shares = triangle.shares(Vec2::new(x as i32 as f32, y as i32 as f32) + 0.5);
                *pixel = pack(a * shares.x + b * shares.y + c * shares.z);
            }
        }
    }
}
