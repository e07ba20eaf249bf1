//! A box of a tensor's elements, copied aside to be put back later.

use crate::{Layout, Result, Session, Tensor};

pub struct Patch {
    /// The offset in the tensor of the box's first element.
    start: i64,
    values: Tensor,
}

impl Session {
    /// Zeros for the box that spans, on each axis of a layout, from one index up to another.
    pub fn blank_patch(&self, layout: &Layout, sides: &[(u64, u64)]) -> Result<Patch> {
        let is_inside = |(&(from, to), &extent): (&(u64, u64), &u64)| from < to && to <= extent;
        assert!(sides.len() == layout.shape.len() && sides.iter().zip(&layout.shape).all(is_inside), "the box exists");
        let mut order: Vec<usize> = (0..sides.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
        let shape: Vec<u64> = sides.iter().map(|(from, to)| to - from).collect();
        let start = sides.iter().zip(&layout.strides).map(|(&(from, _), stride)| from as i64 * stride).sum();
        Ok(Patch { start, values: self.tensor(Layout::field(layout.ty, &shape, &[], Some(&order)))? })
    }

    /// Copies a box of a tensor.
    pub fn save(&self, tensor: &Tensor, sides: &[(u64, u64)]) -> Result<Patch> {
        let patch = self.blank_patch(tensor.layout(), sides)?;
        self.transfer(tensor, &patch, false).map(|()| patch)
    }

    /// Copies a patch into the tensor that it was made for.
    pub fn restore(&self, tensor: &Tensor, patch: &Patch) -> Result<()> {
        self.transfer(tensor, patch, true)
    }

    fn transfer(&self, tensor: &Tensor, patch: &Patch, is_restore: bool) -> Result<()> {
        let (own, memories) = (patch.values.layout(), [tensor.memory()?, patch.values.memory()?]);
        let window = Layout { shape: own.shape.clone(), ..tensor.layout().clone() };
        let start = patch.start as u64 * window.ty.bytes() as u64;
        assert!(own.ty == window.ty && start + window.span().end as u64 <= memories[0].bytes(), "the patch fits");
        let [whole, part] = [memories[0].address() + start, memories[1].address()];
        // SAFETY: `memories` keeps both sides alive, and the window lies inside the tensor.
        unsafe {
            if is_restore {
                self.rearrange([whole, part], &window, own)
            } else {
                self.rearrange([part, whole], own, &window)
            }
        }
    }
}
