//! A three-dimensional scene: bodies, a camera and lights. Surfaces are resolved first and lit once per pixel.

use glam::{Mat3, Mat4, Vec3};

use super::shapes::{Primitive, Shapes, pack, unpack, vectors};
use super::solids::{Corner, Finish, Surfaces};
use crate::{Grid, Raster, Result, Rgba, require};

/// Spheres with radii in world units, lines with radii in pixels, or a mesh.
pub struct Body {
    pub shapes: Shapes,
    normals: Option<Vec<Vec3>>,
    /// The body is drawn once for each.
    instances: Vec<Mat4>,
    pub two_sided: bool,
    pub wireframe: bool,
}

impl Body {
    pub fn new(shapes: Shapes, normals: Option<&Grid>, transforms: Option<&Grid>) -> Result<Self> {
        let normals = normals.map(|grid| vectors(grid, "normals")).transpose()?;
        let count = shapes.positions.len();
        let given = normals.as_ref().map_or(count, Vec::len);
        require!(given >= count, "got {given} normals for {count} vertices");
        let mut instances = vec![Mat4::IDENTITY];
        if let Some(grid) = transforms {
            require!(grid.components() == 16, "transforms must be 4 x 4 matrices");
            let entries: [_; 16] = std::array::from_fn(|entry| grid.collect(entry, |value| value as f32));
            let matrix = |instance| Mat4::from_cols_array(&entries.each_ref().map(|entry: &Vec<f32>| entry[instance]));
            instances = (0..entries[0].len()).map(|instance| matrix(instance).transpose()).collect();
        }
        Ok(Self { shapes, normals, instances, two_sided: false, wireframe: false })
    }

    /// At each vertex, the mean direction of the triangles that meet there.
    fn smooth_normals(&self) -> Vec<Vec3> {
        let mut normals = vec![Vec3::ZERO; self.shapes.positions.len()];
        for corners in self.shapes.corners::<3>() {
            let [a, b, c] = corners.map(|vertex| self.shapes.positions[vertex]);
            let normal = (b - a).cross(c - a).normalize_or_zero();
            corners.into_iter().for_each(|vertex| normals[vertex] += normal);
        }
        normals
    }

    fn draw(&self, surfaces: &mut Surfaces, view: Mat4) {
        let shapes = &self.shapes;
        let normals = match &self.normals {
            _ if shapes.primitive != Primitive::Triangle => &Vec::new(),
            Some(normals) => normals,
            None => &self.smooth_normals(),
        };
        let finish = if self.two_sided { Finish::TwoSided } else { Finish::Matte };
        for &instance in &self.instances {
            let to_view = view * instance;
            let turn = Mat3::from_mat4(to_view).inverse().transpose();
            let place = |vertex: usize| to_view.transform_point3(shapes.positions[vertex]);
            if shapes.primitive == Primitive::Point {
                shapes
                    .corners()
                    .for_each(|[point]| surfaces.sphere(place(point), shapes.radius(point), shapes.color(point)));
                continue;
            }
            let corner = |vertex: usize| Corner {
                clip: surfaces.projection * place(vertex).extend(1.0),
                normal: normals.get(vertex).map_or(Vec3::ZERO, |&normal| (turn * normal).normalize_or_zero()),
                color: unpack(shapes.color(vertex)),
            };
            let corners: Vec<_> = (0..shapes.positions.len()).map(corner).collect();
            if shapes.primitive == Primitive::Line {
                shapes
                    .corners()
                    .for_each(|[a, b]| surfaces.line(corners[a], corners[b], shapes.radius(a), Finish::Unlit));
                continue;
            }
            for [a, b, c] in shapes.corners().map(|triangle| triangle.map(|vertex| corners[vertex])) {
                if self.wireframe {
                    [(a, b), (b, c), (c, a)].into_iter().for_each(|(from, to)| surfaces.line(from, to, 0.5, finish));
                } else {
                    surfaces.triangle([a, b, c], finish);
                }
            }
        }
    }
}

pub struct Light {
    pub position: [f32; 3],
    pub color: [f32; 3],
}

/// Matrices are lists of columns. The projection takes the near plane to depth 1 and the far plane to 0.
pub struct Scene {
    pub bodies: Vec<Body>,
    pub view: [[f32; 4]; 4],
    pub projection: [[f32; 4]; 4],
    pub ambient: [f32; 3],
    pub lights: Vec<Light>,
}

impl Scene {
    fn surfaces(&self, size: [usize; 2]) -> Surfaces {
        let mut surfaces = Surfaces::new(size, Mat4::from_cols_array_2d(&self.projection));
        self.bodies.iter().for_each(|body| body.draw(&mut surfaces, Mat4::from_cols_array_2d(&self.view)));
        surfaces
    }

    pub(super) fn depth(&self, size: [usize; 2]) -> Raster<f32> {
        self.surfaces(size).depth
    }

    pub(super) fn draw(&self, raster: &mut Raster<Rgba>) {
        let view = Mat4::from_cols_array_2d(&self.view);
        let place = |light: &Light| (view.transform_point3(light.position.into()), Vec3::from(light.color));
        let lights: Vec<_> = self.lights.iter().map(place).collect();
        for (pixel, position, surface) in self.surfaces([raster.width, raster.height]).visible() {
            let normal = surface.normal.normalize_or_zero();
            let diffuse = |&(from, color): &(Vec3, Vec3)| {
                let facing = (from - position).normalize_or_zero().dot(normal);
                color * if surface.finish == Finish::TwoSided { facing.abs() } else { facing.max(0.0) }
            };
            raster.pixels[pixel] = match surface.finish {
                Finish::Unlit => surface.color,
                _ => {
                    pack(unpack(surface.color) * (Vec3::from(self.ambient) + lights.iter().map(diffuse).sum::<Vec3>()))
                }
            };
        }
    }
}
