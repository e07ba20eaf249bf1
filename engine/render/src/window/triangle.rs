//! Which points of the screen a triangle covers, and each corner's share in them.

use glam::{Vec2, Vec3A};
use wide::f32x4;

pub(super) struct Triangle {
    /// From the top down.
    sorted: [Vec2; 3],
    first: Vec2,
    /// How the corners' shares change along x and along y.
    pub slopes: [Vec3A; 2],
}

impl Triangle {
    /// Gives `None` for one with no area, or with a corner that is not finite.
    #[inline]
    pub fn new([a, b, c]: [Vec2; 3]) -> Option<Self> {
        let area = (b - a).perp_dot(c - a);
        let slopes = [Vec3A::new(b.y - c.y, c.y - a.y, a.y - b.y), Vec3A::new(c.x - b.x, a.x - c.x, b.x - a.x)];
        let order = |p: Vec2, q: Vec2| if p.y <= q.y { (p, q) } else { (q, p) };
        let (high, low) = order(a, b);
        let (middle, bottom) = order(low, c);
        let (top, middle) = order(high, middle);
        area.is_normal().then(|| Self { sorted: [top, middle, bottom], first: a, slopes: slopes.map(|it| it / area) })
    }

    pub fn top(&self) -> f32 {
        self.sorted[0].y
    }

    pub fn bottom(&self) -> f32 {
        self.sorted[2].y
    }

    #[inline]
    pub fn shares(&self, point: Vec2) -> Vec3A {
        Vec3A::X + self.slopes[0] * (point.x - self.first.x) + self.slopes[1] * (point.y - self.first.y)
    }

    /// At each of four heights, the points with `left < x <= right` are inside. Two triangles get the very same numbers
    /// for an edge that they share, so every point near it belongs to just one.
    #[inline]
    pub fn spans(&self, y: f32x4) -> [f32x4; 2] {
        let [top, middle, bottom] = self.sorted;
        let edge = |from: Vec2, to: Vec2| (y - from.y) * ((to.x - from.x) / (to.y - from.y)) + from.x;
        let below = |corner: Vec2| y.simd_gt(f32x4::splat(corner.y));
        let (long, short) = (edge(top, bottom), below(middle).select(edge(middle, bottom), edge(top, middle)));
        let inside = below(top) & !below(bottom);
        [inside.select(long.fast_min(short), f32x4::INFINITY), inside.select(long.fast_max(short), f32x4::NEG_INFINITY)]
    }
}
