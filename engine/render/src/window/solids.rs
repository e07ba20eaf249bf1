//! Spheres, triangles and lines in the camera's space, on a screen with four samples in each pixel.
//!
//! Cover and depth are found for each sample, which smooths the edges. A solid is lit once for the whole pixel.

use std::ops::Range;

use bytemuck::cast;
use glam::{Mat4, Vec2, Vec3A, Vec4};
use wide::{f32x4, u32x4};

use super::shapes::pack;
use super::triangle::Triangle;
use crate::raster::{centres, mix};
use crate::{Raster, Rgba};

/// Where the samples lie, from a pixel's centre. No two share a row or a column.
const ACROSS: f32x4 = f32x4::from_array([-0.125, 0.375, -0.375, 0.125]);
const DOWN: f32x4 = f32x4::from_array([-0.375, -0.125, 0.125, 0.375]);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finish {
    Unlit,
    Matte,
    TwoSided,
}

/// A point of a surface. Its colour and opacity run to 255.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub position: Vec3A,
    pub normal: Vec3A,
    pub color: Vec4,
}

impl Corner {
    fn lerp(self, other: Self, share: f32) -> Self {
        Self {
            position: self.position.lerp(other.position, share),
            normal: self.normal.lerp(other.normal, share),
            color: self.color.lerp(other.color, share),
        }
    }
}

pub(super) enum Solid {
    /// The centre and the radius.
    Sphere(Corner, f32),
    /// The ends, and how many pixels it reaches to either side.
    Line([Corner; 2], f32, Finish),
    Triangle([Corner; 3], Finish),
}

impl Solid {
    pub fn corners(&self) -> &[Corner] {
        match self {
            Self::Sphere(centre, _) => std::slice::from_ref(centre),
            Self::Line(ends, ..) => ends,
            Self::Triangle(corners, _) => corners,
        }
    }
}

pub(super) struct Lighting {
    pub ambient: Vec3A,
    /// The position and colour of each.
    pub lamps: Vec<(Vec3A, Vec3A)>,
}

impl Lighting {
    #[inline]
    fn shade(&self, point: Corner, finish: Finish) -> Rgba {
        if finish == Finish::Unlit {
            return pack(point.color);
        }
        let diffuse = |&(from, color): &(Vec3A, Vec3A)| {
            let ray = from - point.position;
            let facing = ray.dot(point.normal) / (ray.length_squared() * point.normal.length_squared()).sqrt();
            color * if finish == Finish::TwoSided { facing.abs() } else { facing }.max(0.0)
        };
        pack(point.color * (self.ambient + self.lamps.iter().map(diffuse).sum::<Vec3A>()).extend(1.0))
    }
}

#[derive(Clone, Copy)]
struct Samples {
    depths: f32x4,
    colors: u32x4,
}

impl Samples {
    /// Colours the covered samples at which nothing is nearer.
    #[inline]
    fn offer(&mut self, covered: f32x4, depths: f32x4, hides: bool, color: impl FnOnce() -> Rgba) {
        let seen = covered & depths.simd_gt(self.depths);
        if seen.any() {
            let color = color();
            self.depths = if hides { seen.select(depths, self.depths) } else { self.depths };
            self.colors = cast(mix(cast(self.colors), color, seen & f32x4::ONE));
        }
    }
}

pub(super) struct Screen {
    projection: Mat4,
    lighting: Lighting,
    samples: Raster<Samples>,
    half: Vec2,
    /// Whether what is drawn now hides what is later drawn behind it.
    pub hides: bool,
}

/// The pixels of which a sample may lie between two edges.
fn reached(from: f32, to: f32, count: usize) -> Range<usize> {
    centres(from - 0.38, to + 0.38, 0..count)
}

fn centre(pixel: usize) -> f32 {
    pixel as i32 as f32 + 0.5
}

impl Screen {
    pub fn new(behind: &Raster<Rgba>, projection: Mat4, lighting: Lighting) -> Self {
        let samples = behind.map(|color| Samples { depths: f32x4::ZERO, colors: cast([color; 4]) });
        Self {
            projection,
            lighting,
            samples,
            hides: true,
            half: Vec2::new(behind.width as f32, behind.height as f32) / 2.0,
        }
    }

    pub fn colors(&self) -> Raster<Rgba> {
        self.samples.map(|samples| {
            // Two channels fit one sum.
            let mean = |colors: u32x4| ((colors & u32x4::splat(0x00ff_00ff)).reduce_add() + 0x0002_0002) >> 2;
            (mean(samples.colors) & 0x00ff_00ff | (mean(samples.colors >> 8) & 0x00ff_00ff) << 8).to_ne_bytes()
        })
    }

    /// The nearest depth in each pixel.
    pub fn depths(&self) -> Raster<f32> {
        self.samples.map(|samples| samples.depths.to_array().into_iter().fold(0.0, f32::max))
    }

    pub fn draw(&mut self, solid: &Solid) {
        match *solid {
            Solid::Sphere(centre, radius) => self.sphere(centre, radius),
            Solid::Line([from, to], radius, finish) => self.line(from, to, radius, finish),
            Solid::Triangle(corners, finish) => self.triangle(corners, finish),
        }
    }

    fn clip(&self, corner: Corner) -> Vec4 {
        self.projection * corner.position.extend(1.0)
    }

    fn on_screen(&self, clip: Vec4) -> Vec2 {
        (Vec2::new(clip.x, -clip.y) / clip.w + 1.0) * self.half
    }

    /// The part of an edge that lies beyond the near plane, where things can be seen, and whether its end was cut off.
    fn visible(&self, from: Corner, to: Corner) -> Option<([Corner; 2], bool)> {
        let [start, end] = [from, to].map(|corner| self.clip(corner)).map(|clip| clip.w - clip.z);
        let cut = || from.lerp(to, start / (start - end));
        match (start >= 0.0, end >= 0.0) {
            (true, true) => Some(([from, to], false)),
            (true, false) => Some(([from, cut()], true)),
            (false, true) => Some(([cut(), to], false)),
            (false, false) => None,
        }
    }

    /// A disc that faces the camera, with a sphere's depths and normals.
    fn sphere(&mut self, ball: Corner, radius: f32) {
        let (clip, bulge) = (self.clip(ball), self.projection.z_axis * radius);
        let front = clip + bulge;
        if !(front.w > front.z && radius > 0.0 && front.is_finite()) {
            return;
        }
        let middle = self.on_screen(clip);
        let zoom = Vec2::new(self.projection.x_axis.x, self.projection.y_axis.y) * self.half / clip.w;
        // A sphere smaller than a pixel is still seen.
        let reach = (zoom.abs() * radius).max(Vec2::splat(0.56));
        let (scale, nearest) = (reach.recip(), f32x4::splat(front.z / front.w));
        let columns = reached(middle.x - reach.x, middle.x + reach.x, self.samples.width);
        for y in reached(middle.y - reach.y, middle.y + reach.y, self.samples.height) {
            for (samples, x) in self.samples.row_mut(y)[columns.clone()].iter_mut().zip(columns.clone()) {
                // In a crowd of spheres, most are hidden.
                if !nearest.simd_gt(samples.depths).any() {
                    continue;
                }
                let at = Vec2::new(centre(x), centre(y)) - middle;
                let (across, down) = ((ACROSS + at.x) * scale.x, (DOWN + at.y) * scale.y);
                let squares = f32x4::ONE - across * across - down * down;
                let covered = squares.simd_gt(f32x4::ZERO);
                if covered.any() {
                    let heights = squares.sqrt();
                    samples.offer(
                        covered,
                        (heights * bulge.z + clip.z) / (heights * bulge.w + clip.w),
                        self.hides,
                        || {
                            let at = at * scale;
                            let normal = Vec3A::new(at.x, -at.y, (covered & heights).reduce_add() / 4.0);
                            let point = Corner { position: ball.position + normal * radius, normal, color: ball.color };
                            self.lighting.shade(point, Finish::Matte)
                        },
                    );
                }
            }
        }
    }

    fn triangle(&mut self, [a, b, c]: [Corner; 3], finish: Finish) {
        let clips = [a, b, c].map(|corner| self.clip(corner));
        if clips.iter().all(|clip| clip.w >= clip.z) {
            return self.fill([a, b, c], clips, [Vec2::ZERO; 3], finish);
        }
        let edges = [(a, b), (b, c), (c, a)].into_iter().filter_map(|(from, to)| self.visible(from, to));
        let kept: Vec<_> = edges.flat_map(|(ends, is_cut)| ends.into_iter().take(1 + usize::from(is_cut))).collect();
        for last in 2..kept.len() {
            let corners = [kept[0], kept[last - 1], kept[last]];
            self.fill(corners, corners.map(|corner| self.clip(corner)), [Vec2::ZERO; 3], finish);
        }
    }

    fn line(&mut self, from: Corner, to: Corner, radius: f32, finish: Finish) {
        let Some(([from, to], _)) = self.visible(from, to) else { return };
        let (start, end) = (self.clip(from), self.clip(to));
        let side = (self.on_screen(end) - self.on_screen(start)).normalize_or_zero().perp() * radius.max(0.5);
        self.fill([from, from, to], [start, start, end], [-side, side, side], finish);
        self.fill([from, to, to], [start, end, end], [-side, side, -side], finish);
    }

    /// `shifts` move the corners on the screen.
    fn fill(&mut self, [a, b, c]: [Corner; 3], clips: [Vec4; 3], shifts: [Vec2; 3], finish: Finish) {
        let Some(triangle) = Triangle::new([0, 1, 2].map(|k| self.on_screen(clips[k]) + shifts[k])) else { return };
        let nearness = Vec3A::from(clips.map(|clip| clip.w)).recip();
        let depths = Vec3A::from(clips.map(|clip| clip.z)) * nearness;
        let tilt = ACROSS * triangle.slopes[0].dot(depths) + DOWN * triangle.slopes[1].dot(depths);
        for y in reached(triangle.top(), triangle.bottom(), self.samples.height) {
            let [lefts, rights] = triangle.spans(DOWN + centre(y)).map(|edges| edges - ACROSS);
            let left = lefts.to_array().into_iter().fold(f32::MAX, f32::min);
            let right = rights.to_array().into_iter().fold(f32::MIN, f32::max);
            let columns = centres(left - 0.01, right + 0.01, 0..self.samples.width);
            for (samples, x) in self.samples.row_mut(y)[columns.clone()].iter_mut().zip(columns.map(centre)) {
                let covered = lefts.simd_lt(f32x4::splat(x)) & rights.simd_ge(f32x4::splat(x));
                let shares = triangle.shares(Vec2::new(x, centre(y)));
                samples.offer(covered, tilt + shares.dot(depths), self.hides, || {
                    // Depth is linear on the screen, and everything else in space. The centre may lie just outside.
                    let shares = shares.max(Vec3A::ZERO) * nearness;
                    let [u, v, w] = (shares / shares.element_sum()).to_array();
                    let point = Corner {
                        position: a.position * u + b.position * v + c.position * w,
                        normal: a.normal * u + b.normal * v + c.normal * w,
                        color: a.color * u + b.color * v + c.color * w,
                    };
                    self.lighting.shade(point, finish)
                });
            }
        }
    }
}
