//! Finds the nearest surface at each pixel, for spheres, triangles and lines in the camera's space.

use glam::{Mat4, Vec2, Vec3, Vec4};

use super::shapes::{fill_triangle, pack};
use crate::raster::centres;
use crate::{Raster, Rgba};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Finish {
    #[default]
    Unlit,
    Matte,
    TwoSided,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Surface {
    pub normal: Vec3,
    pub color: Rgba,
    pub finish: Finish,
}

#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub clip: Vec4,
    pub normal: Vec3,
    pub color: Vec3,
}

impl Corner {
    /// Positive beyond the near plane, where things can be seen.
    fn clearance(self) -> f32 {
        self.clip.w - self.clip.z
    }

    /// Where the edge to `other` meets the near plane.
    fn cut(self, other: Self) -> Self {
        let share = self.clearance() / (self.clearance() - other.clearance());
        Self {
            clip: self.clip.lerp(other.clip, share),
            normal: self.normal.lerp(other.normal, share),
            color: self.color.lerp(other.color, share),
        }
    }
}

pub(super) struct Surfaces {
    pub projection: Mat4,
    pub depth: Raster<f32>,
    nearest: Vec<Surface>,
    half: Vec2,
}

impl Surfaces {
    pub fn new([width, height]: [usize; 2], projection: Mat4) -> Self {
        let (depth, nearest) = (Raster::new(width, height, 0.0), vec![Surface::default(); width * height]);
        Self { projection, depth, nearest, half: Vec2::new(width as f32, height as f32) / 2.0 }
    }

    /// Each covered pixel, with the point seen there and its surface.
    pub fn visible(&self) -> impl Iterator<Item = (usize, Vec3, Surface)> {
        let (inverse, width) = (self.projection.inverse(), self.depth.width);
        self.depth.pixels.iter().enumerate().filter(|(_, depth)| **depth > 0.0).map(move |(pixel, &depth)| {
            let at = (Vec2::new((pixel % width) as f32, (pixel / width) as f32) + 0.5) / self.half - 1.0;
            (pixel, inverse.project_point3(Vec3::new(at.x, -at.y, depth)), self.nearest[pixel])
        })
    }

    fn on_screen(&self, clip: Vec4) -> Vec2 {
        (Vec2::new(clip.x, -clip.y) / clip.w + 1.0) * self.half
    }

    #[inline]
    fn offer(&mut self, pixel: usize, depth: f32, surface: impl FnOnce() -> Surface) {
        if depth > self.depth.pixels[pixel] {
            self.depth.pixels[pixel] = depth;
            self.nearest[pixel] = surface();
        }
    }

    /// A disc that faces the camera, with a sphere's depths and normals.
    pub fn sphere(&mut self, centre: Vec3, radius: f32, color: Rgba) {
        let clip = self.projection * centre.extend(1.0);
        let bulge = self.projection.z_axis * radius;
        let front = clip + bulge;
        if !(front.w > front.z && radius > 0.0 && front.is_finite()) {
            return;
        }
        let middle = self.on_screen(clip);
        let zoom = Vec2::new(self.projection.x_axis.x, self.projection.y_axis.y) * self.half / clip.w;
        // A sphere smaller than a pixel still covers one.
        let reach = (zoom.abs() * radius).max(Vec2::splat(0.71));
        let (scale, nearest) = (reach.recip(), front.z / front.w);
        for y in centres(middle.y - reach.y, middle.y + reach.y, 0..self.depth.height) {
            for x in centres(middle.x - reach.x, middle.x + reach.x, 0..self.depth.width) {
                let pixel = y * self.depth.width + x;
                let at = (Vec2::new(x as i32 as f32, y as i32 as f32) + 0.5 - middle) * scale;
                if nearest > self.depth.pixels[pixel] && at.length_squared() < 1.0 {
                    let height = (1.0 - at.length_squared()).sqrt();
                    let depth = (clip.z + bulge.z * height) / (clip.w + bulge.w * height);
                    self.offer(pixel, depth, || Surface {
                        normal: Vec3::new(at.x, -at.y, height),
                        color,
                        finish: Finish::Matte,
                    });
                }
            }
        }
    }

    pub fn triangle(&mut self, corners: [Corner; 3], finish: Finish) {
        // The near plane leaves at most four corners.
        let (mut kept, mut count) = ([corners[0]; 4], 0);
        for (from, to) in [(0, 1), (1, 2), (2, 0)].map(|(from, to)| (corners[from], corners[to])) {
            let [from_seen, to_seen] = [from, to].map(|corner| corner.clearance() >= 0.0);
            for corner in
                [from_seen.then_some(from), (from_seen != to_seen).then(|| from.cut(to))].into_iter().flatten()
            {
                kept[count] = corner;
                count += 1;
            }
        }
        for last in 2..count {
            let corners = [kept[0], kept[last - 1], kept[last]];
            self.fill(corners, corners.map(|corner| self.on_screen(corner.clip)), finish);
        }
    }

    /// A strip of `radius` pixels to either side.
    pub fn line(&mut self, from: Corner, to: Corner, radius: f32, finish: Finish) {
        let (from, to) = match [from, to].map(|corner| corner.clearance() >= 0.0) {
            [true, true] => (from, to),
            [true, false] => (from, from.cut(to)),
            [false, true] => (from.cut(to), to),
            [false, false] => return,
        };
        let (start, end) = (self.on_screen(from.clip), self.on_screen(to.clip));
        let side = (end - start).normalize_or_zero().perp() * radius.max(0.5);
        self.fill([from, from, to], [start - side, start + side, end + side], finish);
        self.fill([from, to, to], [start - side, end + side, end - side], finish);
    }

    fn fill(&mut self, [a, b, c]: [Corner; 3], places: [Vec2; 3], finish: Finish) {
        let nearness = Vec3::new(a.clip.w, b.clip.w, c.clip.w).recip();
        let depths = Vec3::new(a.clip.z, b.clip.z, c.clip.z) * nearness;
        fill_triangle([self.depth.width, self.depth.height], places, |pixel, share| {
            self.offer(pixel, share.dot(depths), || {
                // Depth is linear on the screen, and everything else in space.
                let share = share * nearness / share.dot(nearness);
                let normal = a.normal * share.x + b.normal * share.y + c.normal * share.z;
                Surface { normal, color: pack(a.color * share.x + b.color * share.y + c.color * share.z), finish }
            });
        });
    }
}
