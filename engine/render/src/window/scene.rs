//! A three-dimensional scene: bodies, a camera and lights.

use glam::{Mat3A, Mat4, Vec3, Vec3A};

use super::shapes::{Primitive, Shapes, unpack, vectors};
use super::solids::{Corner, Finish, Lighting, Screen, Solid};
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
            let entries = (0..16).map(|entry| grid.collect(entry, |value| value as f32)).collect::<Result<Vec<_>>>()?;
            let matrix = |instance| Mat4::from_cols_array(&std::array::from_fn(|entry| entries[entry][instance]));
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

    /// Visits each part, in the camera's space.
    fn solids(&self, view: Mat4, mut visit: impl FnMut(Solid)) {
        let shapes = &self.shapes;
        let normals = match &self.normals {
            _ if shapes.primitive != Primitive::Triangle => &Vec::new(),
            Some(normals) => normals,
            None => &self.smooth_normals(),
        };
        let finish = if self.two_sided { Finish::TwoSided } else { Finish::Matte };
        for &instance in &self.instances {
            let to_view = view * instance;
            let turn = Mat3A::from_mat4(to_view).inverse().transpose();
            let corner = |vertex: usize, color: Rgba| Corner {
                position: to_view.transform_point3a(shapes.positions[vertex].into()),
                normal: normals.get(vertex).map_or(Vec3A::ZERO, |&it| (turn * Vec3A::from(it)).normalize_or_zero()),
                color: unpack(color),
            };
            match shapes.primitive {
                Primitive::Point => {
                    for [point] in shapes.corners() {
                        visit(Solid::Sphere(corner(point, shapes.color(point)), shapes.radius(point)));
                    }
                }
                Primitive::Line => {
                    for line in shapes.corners::<2>() {
                        let ends = line.map(|vertex| corner(vertex, shapes.opaque_color(vertex)));
                        visit(Solid::Line(ends, shapes.radius(line[0]), Finish::Unlit));
                    }
                }
                Primitive::Triangle => {
                    let corners: Vec<_> = (0..shapes.positions.len()).map(|it| corner(it, shapes.color(it))).collect();
                    for [a, b, c] in shapes.corners().map(|triangle| triangle.map(|vertex| corners[vertex])) {
                        if self.wireframe {
                            [[a, b], [b, c], [c, a]].into_iter().for_each(|ends| visit(Solid::Line(ends, 0.5, finish)));
                        } else {
                            visit(Solid::Triangle([a, b, c], finish));
                        }
                    }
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
    /// Draws what is opaque, and then what can be seen through, from the back to the front. That order is by
    /// their centres and may be wrong in places, so the latter hide nothing, unless it is their depth that is wanted.
    pub(super) fn draw(&self, behind: &Raster<Rgba>, for_depth: bool) -> Screen {
        let view = Mat4::from_cols_array_2d(&self.view);
        let place = |light: &Light| (view.transform_point3a(light.position.into()), light.color.into());
        let lighting = Lighting { ambient: self.ambient.into(), lamps: self.lights.iter().map(place).collect() };
        let (mut screen, mut sheer) =
            (Screen::new(behind, Mat4::from_cols_array_2d(&self.projection), lighting), vec![]);
        for body in &self.bodies {
            body.solids(view, |solid| match solid.corners() {
                corners if corners.iter().all(|corner| corner.color.w == 255.0) => screen.draw(&solid),
                corners if corners.iter().all(|corner| corner.color.w == 0.0) => {}
                corners => {
                    let z = corners.iter().map(|corner| corner.position.z).sum::<f32>() / corners.len() as f32;
                    sheer.push((z, solid));
                }
            });
        }
        screen.hides = for_depth;
        // The camera looks down the z axis.
        sheer.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        sheer.iter().for_each(|(_, solid)| screen.draw(solid));
        screen
    }
}
