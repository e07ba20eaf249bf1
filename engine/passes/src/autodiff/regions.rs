//! Sets of an array's elements, as boxes.

use smallvec::SmallVec;

/// A box of elements: on each axis, the first index and the one past the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent(pub SmallVec<[(u64, u64); 5]>);

impl Extent {
    pub fn is_empty(&self) -> bool {
        self.0.iter().any(|(from, to)| from >= to)
    }

    pub fn meets(&self, other: &Extent) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.0.max(b.0) < a.1.min(b.1))
    }

    fn contains(&self, other: &Extent) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.0 <= b.0 && b.1 <= a.1)
    }

    /// Whether the two together are a box.
    fn joins(&self, other: &Extent) -> bool {
        let mut differing = self.0.iter().zip(&other.0).filter(|(a, b)| a != b);
        differing.next().is_none_or(|(a, b)| a.0 <= b.1 && b.0 <= a.1) && differing.next().is_none()
    }

    fn widen(&mut self, other: &Extent) {
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a = (a.0.min(b.0), a.1.max(b.1)));
    }
}

/// A set of elements, or somewhat more, as a few boxes.
#[derive(Default)]
pub struct Regions(Vec<Extent>);

impl Regions {
    /// With more boxes than this, a new one is merged into the latest.
    const MAX_BOXES: usize = 32;

    pub fn insert(&mut self, mut extent: Extent) {
        if extent.is_empty() || self.covers(&extent) {
            return;
        }
        while let Some(at) = self.0.iter().rposition(|known| known.joins(&extent) || extent.contains(known)) {
            extent.widen(&self.0.remove(at));
        }
        if self.0.len() == Regions::MAX_BOXES {
            extent.widen(&self.0.remove(Regions::MAX_BOXES - 1));
        }
        self.0.push(extent);
    }

    /// Forgets the boxes that lie wholly inside one.
    pub fn remove(&mut self, extent: &Extent) {
        self.0.retain(|known| !extent.contains(known));
    }

    /// Forgets the boxes that meet one.
    pub fn remove_meeting(&mut self, extent: &Extent) {
        self.0.retain(|known| !known.meets(extent));
    }

    /// Whether one of the boxes holds all of this.
    pub fn covers(&self, extent: &Extent) -> bool {
        self.0.iter().any(|known| known.contains(extent))
    }

    pub fn meets(&self, extent: &Extent) -> bool {
        self.0.iter().any(|known| known.meets(extent))
    }

    pub fn boxes(&self) -> &[Extent] {
        &self.0
    }
}
