//! Copies between strided arrays, converting the type: `from_numpy`, `to_numpy`, `copy_from` and `fill`.
//!
//! A copy is a kernel like any other, so it is vectorised, runs on every core, and rearranges on the device.

use std::ops::Range;
use std::sync::Arc;

use fieldnote_ir::{Axis, Builder, Const, Place, Ty};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::{Allocation, Executable, Layout, Reports, Result, Session, Tensor};

/// Up to this many scalars, copying one by one beats compiling a kernel.
const FEW: u128 = 4096;
/// Short axes with this many elements in all are unrolled, and strides up to this are constants.
const SHORT: u64 = 16;

/// An array in this process's memory that someone else owns.
#[derive(Clone, Debug)]
pub struct HostView {
    /// The element whose indices are all zero.
    pub pointer: *mut u8,
    pub layout: Layout,
}

impl HostView {
    /// The addresses that the elements lie in.
    pub fn range(&self) -> Range<usize> {
        let span = self.layout.span();
        (self.pointer as i128 + span.start) as usize..(self.pointer as i128 + span.end) as usize
    }
}

// SAFETY: a view is only an address; the functions that use it are unsafe.
unsafe impl Send for HostView {}
// SAFETY: as above.
unsafe impl Sync for HostView {}

/// A range of this process's memory that kernels can reach: the memory itself on the host, and a copy elsewhere.
pub struct Shared {
    range: Range<usize>,
    copy: Option<Arc<Allocation>>,
}

impl Shared {
    /// The device address of a byte in the range.
    pub fn address(&self, pointer: *const u8) -> u64 {
        self.copy.as_ref().map_or(pointer as u64, |copy| copy.address() + (pointer as usize - self.range.start) as u64)
    }

    /// Brings back what kernels wrote.
    ///
    /// # Safety
    /// The range must still be valid, and writable.
    pub unsafe fn write_back(&self) -> Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        // SAFETY: the caller's promise.
        copy.read(0, unsafe { std::slice::from_raw_parts_mut(self.range.start as *mut u8, self.range.len()) })
    }
}

/// One axis of a copy, with the strides of the destination and the source.
#[derive(Clone, Copy)]
struct Step {
    extent: u64,
    strides: [i64; 2],
}

/// What a copying kernel is specialised on: the types, and of each axis the extent and strides that are constants.
type Pattern = ([Ty; 2], Vec<(Option<u64>, [Option<i64>; 2])>);

#[derive(Default)]
pub(crate) struct Copiers(Mutex<FxHashMap<Pattern, Arc<Executable>>>);

/// The fewest axes that describe a copy, the destination's fastest last.
fn steps(to: &Layout, from: &Layout) -> Vec<Step> {
    assert_eq!(to.shape, from.shape, "a copy keeps the shape");
    let step = |axis: usize| Step { extent: to.shape[axis], strides: [to.strides[axis], from.strides[axis]] };
    let mut steps: Vec<Step> = (0..to.shape.len()).map(step).filter(|step| step.extent != 1).collect();
    steps.sort_by_key(|step| std::cmp::Reverse(step.strides[0].abs()));
    steps.dedup_by(|inner, outer| {
        let joins = outer.strides == inner.strides.map(|stride| stride * inner.extent as i64);
        if joins {
            *outer = Step { extent: outer.extent * inner.extent, strides: inner.strides };
        }
        joins
    });
    steps
}

/// Whether the bytes can be copied as they lie.
fn is_verbatim(to: &Layout, from: &Layout) -> bool {
    to.ty == from.ty && steps(to, from).iter().all(|step| step.strides == [1, 1]) && steps(to, from).len() <= 1
}

impl Session {
    /// Lets kernels reach a range of addresses of this process.
    ///
    /// # Safety
    /// The range must be valid for as long as the result is used.
    pub unsafe fn share(&self, range: Range<usize>) -> Result<Shared> {
        let shared = self.mirror(range)?;
        if let Some(copy) = &shared.copy {
            // SAFETY: the caller's promise.
            copy.write(0, unsafe { std::slice::from_raw_parts(shared.range.start as *const u8, shared.range.len()) })?;
        }
        Ok(shared)
    }

    /// As `share`, for a range that kernels will overwrite whole.
    fn mirror(&self, range: Range<usize>) -> Result<Shared> {
        let needs_copy = !self.device().info().is_host && !range.is_empty();
        Ok(Shared { copy: needs_copy.then(|| self.allocate(range.len() as u128)).transpose()?, range })
    }

    /// Fills a tensor from an array of the same shape.
    ///
    /// # Safety
    /// The view must describe valid, aligned memory.
    pub unsafe fn upload(&self, to: &Tensor, from: &HostView) -> Result<()> {
        let (memory, range) = (to.memory()?, from.range());
        if range.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
        if is_verbatim(to.layout(), &from.layout) {
            return memory.write(0, bytes);
        }
        // A view of the tensor itself, such as its transpose, would be overwritten as it is read.
        let own = memory.host_pointer().map(|start| start.as_ptr() as usize);
        let overlaps = own.is_some_and(|start| start < range.end && range.start < start + memory.bytes() as usize);
        let spare = overlaps.then(|| self.allocate(bytes.len() as u128)).transpose()?;
        let shared = match spare {
            Some(copy) => copy.write(0, bytes).map(|()| Shared { range, copy: Some(copy) })?,
            // SAFETY: the caller's promise.
            None => unsafe { self.share(range)? },
        };
        // SAFETY: both sides are alive until the end of this function.
        unsafe { self.rearrange([memory.address(), shared.address(from.pointer)], to.layout(), &from.layout) }
    }

    /// Fills an array from a tensor of the same shape.
    ///
    /// # Safety
    /// The view must describe valid, aligned and writable memory, apart from the tensor's.
    pub unsafe fn download(&self, to: &HostView, from: &Tensor) -> Result<()> {
        let (memory, range) = (from.memory()?, to.range());
        if range.is_empty() {
            return Ok(());
        }
        let has_gaps = range.len() as u128 > to.layout.count() * to.layout.ty.bytes() as u128;
        // SAFETY: the caller's promise, and `memory` is alive until the end of this function.
        unsafe {
            if is_verbatim(&to.layout, from.layout()) {
                return memory.read(0, std::slice::from_raw_parts_mut(to.pointer, range.len()));
            }
            let shared = if has_gaps { self.share(range)? } else { self.mirror(range)? };
            self.rearrange([shared.address(to.pointer), memory.address()], &to.layout, from.layout())?;
            shared.write_back()
        }
    }

    /// Copies between two tensors of the same shape.
    pub fn copy(&self, to: &Tensor, from: &Tensor) -> Result<()> {
        let memories = [to.memory()?, from.memory()?];
        // SAFETY: `memories` keeps both sides alive.
        unsafe { self.rearrange([memories[0].address(), memories[1].address()], to.layout(), from.layout()) }
    }

    /// Copies between arrays of the same shape in the device's memory, the destination first. They may overlap.
    ///
    /// # Safety
    /// The views must describe aligned memory that stays valid until the next [`Session::sync`].
    pub unsafe fn copy_on_device(&self, to: &HostView, from: &HostView) -> Result<()> {
        let ([target, source], mut address) = ([to.range(), from.range()], from.pointer as u64);
        // SAFETY: the caller's promise. Memory that is freed is not used again before the copies have run.
        unsafe {
            let spare = (target.start < source.end && source.start < target.end)
                .then(|| self.tensor(Layout::contiguous(from.layout.ty, &from.layout.shape)))
                .transpose()?;
            if let Some(spare) = &spare {
                address = spare.memory()?.address();
                self.rearrange([address, from.pointer as u64], spare.layout(), &from.layout)?;
            }
            self.rearrange(
                [to.pointer as u64, address],
                &to.layout,
                spare.as_ref().map_or(&from.layout, Tensor::layout),
            )
        }
    }

    /// Repeats `values` over a tensor: one value, or one for each index of its last axes, in row-major order.
    pub fn fill(&self, to: &Tensor, values: &[Const]) -> Result<()> {
        let mut layout = Layout::contiguous(to.layout().ty, &to.layout().shape);
        layout.strides.iter_mut().filter(|stride| **stride >= values.len() as i64).for_each(|stride| *stride = 0);
        let size = layout.ty.bytes();
        assert!(layout.span().end as usize <= values.len() * size, "the values fill whole axes");
        let mut words = vec![0u64; values.len()];
        // SAFETY: `words` has eight bytes for each value, and outlives the view.
        unsafe {
            let bytes = std::slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), values.len() * size);
            values.iter().zip(bytes.chunks_mut(size)).for_each(|(value, place)| value.cast(layout.ty).write(place));
            self.upload(to, &HostView { pointer: bytes.as_mut_ptr(), layout })
        }
    }

    /// # Safety
    /// The addresses, of the destination and the source, must be of live device memory with these layouts.
    pub(crate) unsafe fn rearrange(&self, addresses: [u64; 2], to: &Layout, from: &Layout) -> Result<()> {
        let (steps, types) = (steps(to, from), [to.ty, from.ty]);
        if to.count() == 0 || (to.count() <= FEW && self.device().info().is_host) {
            // SAFETY: the caller's promise, and the addresses are pointers.
            unsafe { copy_one_by_one(addresses, types, &steps) };
            return Ok(());
        }
        let (mut unrolled, mut params, mut axes) = (1, Vec::new(), Vec::new());
        for step in &steps {
            let extent = (step.extent <= SHORT / unrolled).then_some(step.extent);
            unrolled *= extent.unwrap_or(1);
            let strides = step.strides.map(|stride| (stride.unsigned_abs() <= SHORT).then_some(stride));
            params.extend(extent.is_none().then_some(step.extent));
            params.extend((0..2).filter(|&side| strides[side].is_none()).map(|side| step.strides[side] as u64));
            axes.push((extent, strides));
        }
        let pattern = (types, axes);
        let compact = to.is_compact() && from.is_compact() && to.count() < 1 << 30;
        let known = self.copiers.0.lock().get(&pattern).filter(|_| compact).cloned();
        let copier = match known {
            Some(copier) => copier,
            None => Arc::new(self.compile(copier(&pattern, compact), Arc::new(()))?),
        };
        if compact {
            self.copiers.0.lock().entry(pattern).or_insert_with(|| copier.clone());
        }
        // Half a copy is of no use, so an interrupt waits for its end.
        loop {
            let mut reports = Reports::default();
            // SAFETY: the caller's promise.
            unsafe { copier.launch(self, &addresses, &params, &mut reports)? };
            if reports.fault.is_none() {
                return Ok(());
            }
        }
    }
}

fn copier((types, axes): &Pattern, compact: bool) -> fieldnote_ir::Program {
    let mut b = Builder::default();
    let index_ty = if compact { Ty::I32 } else { Ty::I64 };
    let (mut sides, mut ranges, mut elements) = ([Vec::new(), Vec::new()], Vec::new(), vec![Vec::new()]);
    for (extent, strides) in axes {
        let (indices, extent) = match *extent {
            Some(extent) => {
                ((0..extent).map(|index| b.int(index_ty, index.into())).collect(), b.int(index_ty, extent.into()))
            }
            None => {
                let (zero, extent) = (b.int(index_ty, 0), b.extent_param(index_ty));
                let range = b.range(zero, extent);
                ranges.push(range);
                (vec![range.index], extent)
            }
        };
        for (side, stride) in sides.iter_mut().zip(strides) {
            let stride = if let Some(stride) = *stride { b.int(Ty::I64, stride.into()) } else { b.param(Ty::I64) };
            side.push(Axis { extent, stride });
        }
        elements = elements
            .iter()
            .flat_map(|outer| indices.iter().map(move |&index| [&outer[..], &[index]].concat()))
            .collect();
    }
    let [to, from] = [0, 1].map(|side| b.global(types[side], sides[side].clone(), side as u32, compact));
    let body = b.block(|b| {
        let loaded: Vec<_> = elements.iter().map(|indices| b.load(Place::new(from, indices.clone()))).collect();
        for (indices, value) in elements.iter().zip(loaded) {
            let value = b.cast(types[0], value);
            b.store(Place::new(to, indices.clone()), value);
        }
        Vec::new()
    });
    b.parallel(ranges, body);
    b.finish(Vec::new())
}

/// # Safety
/// The addresses must be pointers to arrays of these types and steps.
unsafe fn copy_one_by_one(addresses: [u64; 2], types: [Ty; 2], steps: &[Step]) {
    // SAFETY: the caller's promise, which holds for each slice of the arrays too.
    unsafe {
        let Some((step, inner)) = steps.split_first() else {
            let value = Const::read(types[1], std::slice::from_raw_parts(addresses[1] as *const u8, types[1].bytes()));
            return value
                .cast(types[0])
                .write(std::slice::from_raw_parts_mut(addresses[0] as *mut u8, types[0].bytes()));
        };
        for index in 0..step.extent as i64 {
            let at = |side: usize| {
                addresses[side].wrapping_add_signed(index * step.strides[side] * types[side].bytes() as i64)
            };
            copy_one_by_one([at(0), at(1)], types, inner);
        }
    }
}
