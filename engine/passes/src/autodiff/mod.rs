//! Differentiates a kernel, and gives another kernel in plain IR, which then goes through the usual pipeline.
//!
//! Each active global array has a second one for its derivative. Forward mode computes values and tangents together.
//! Reverse mode writes only gradients: it computes again the values that it needs, from memory as the forward run left
//! it. Its [`Footprint`] says which elements those are, so that whoever runs it can keep them from being lost.

mod activity;
mod adjoint;
mod factors;
mod footprint;
mod forward;
mod loops;
mod order;
mod prepare;
mod regions;
mod reverse;
mod rules;
mod shadow;

use std::fmt;

use fieldnote_ir::*;

use crate::promote::{Indices, promote};
use crate::{Options, clean_up, exits, sharing};
use activity::Activity;
pub use factors::Factors;
pub use footprint::{Conflict, Footprint, Touch};
pub use regions::{Extent, Regions};

/// The most elements of a local vector or matrix that is indexed at run time, or that a parallel loop assigns, through
/// which reverse mode can pass.
pub const MAX_LOCAL_ELEMENTS: u64 = 256;

/// Why a kernel has no gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Random,
    AtomicResult,
    Recursion,
    Group,
    LargeLocal,
    SharedVariable,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Obstacle::Random => f.write_str(
                "the gradient depends on this random number, which cannot be drawn again; store the random numbers in \
                 a field, in a kernel of their own",
            ),
            Obstacle::AtomicResult => f.write_str(
                "the gradient depends on the result of this atomic operation, and so on the order of the iterations; \
                 store the result in a field, in a kernel of its own",
            ),
            Obstacle::Recursion => f.write_str("a recursive function cannot be differentiated; write it as a loop"),
            Obstacle::Group => {
                f.write_str("ti.simt cannot be differentiated; use ti.ad.grad_replaced or ti.ad.no_grad")
            }
            Obstacle::LargeLocal => write!(
                f,
                "a gradient cannot pass through a local vector or matrix of more than {MAX_LOCAL_ELEMENTS} elements \
                 that is indexed at run time or assigned in a parallel loop; use a field"
            ),
            Obstacle::SharedVariable => f.write_str(
                "the gradient needs this value of a variable that the parallel loop also assigns; assign to another \
                 variable, or put ti.loop_config(serialize=True) before the loop",
            ),
        }
    }
}

type Outcome<T> = Result<T, (Obstacle, Site)>;

/// The array that holds the derivative of a global array of the same shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Derivative {
    /// See [`Storage::Global`].
    pub group: u32,
    /// The strides, and whether they are [compact](Array::compact), if they are not those of the array itself.
    pub layout: Option<(Vec<i64>, bool)>,
}

/// What a global array of a derived kernel is, by position among those of the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Primal(usize),
    Derivative(usize),
}

/// A kernel with the parameters and the sites of the original.
pub struct Derived {
    pub program: Program,
    pub arrays: Vec<Source>,
}

/// A kernel without jumps, ready for either mode.
pub struct Differentiable {
    program: Program,
    /// The original's position for each global array. Those past the original's own are aliases with no derivative.
    positions: SecondaryMap<ArrayId, usize>,
    count: usize,
    factors: Vec<(Site, Factors)>,
}

impl Differentiable {
    /// Each of `stops` is the site of an [`Op::Assume`], and an array. In the block of that instruction, what is loaded
    /// from the array counts as a constant.
    pub fn new(mut kernel: Program, stops: &[(Site, ArrayId)], factors: Vec<(Site, Factors)>) -> Differentiable {
        let mut positions = SecondaryMap::new();
        kernel.globals().enumerate().for_each(|(position, array)| positions[array] = position);
        let count = kernel.globals().count();
        for (alias, array) in prepare::stop_gradients(&mut kernel, stops) {
            positions[alias] = positions[array];
        }
        let (program, _) = sharing::resolve(promote(exits::structure(kernel), Indices::Constant));
        Differentiable { program, positions, count, factors }
    }

    fn activity(&self, program: &Program, seeds: impl IntoIterator<Item = bool>, spread: &[bool]) -> Activity {
        let chosen = |flags: &mut dyn Iterator<Item = bool>| -> Vec<ArrayId> {
            program.globals().zip(flags).filter(|(_, flag)| *flag).map(|(array, _)| array).collect()
        };
        Activity::of(program, chosen(&mut seeds.into_iter()), chosen(&mut spread.iter().copied()))
    }

    /// For each global array, whether it is active, or is `open` and comes to hold values that depend on an active one.
    pub fn spread(&self, active: &[bool], open: &[bool]) -> Vec<bool> {
        let activity = self.activity(&self.program, active.iter().copied(), open);
        self.program.globals().take(self.count).map(|array| activity.arrays.contains(array)).collect()
    }

    /// For each global array, whether the kernel starts by assigning to it, and later reads it.
    pub fn scratch(&self) -> Vec<bool> {
        let (mut is_assigned, mut scratch) = (vec![None; self.count], vec![false; self.count]);
        self.program.body.walk(&mut |inst| {
            if let Some(array) = inst.op.array().filter(|&array| !self.program.is_local(array)) {
                let position = self.positions[array];
                let is_assigned = *is_assigned[position].get_or_insert(matches!(inst.op, Op::Store(..)));
                scratch[position] |= is_assigned && matches!(inst.op, Op::Load(_));
            }
        });
        scratch
    }

    fn with_factors(&self, program: Program, derivatives: &[Option<Derivative>]) -> Program {
        if self.factors.is_empty() {
            return program;
        }
        let activity = self.activity(&program, derivatives.iter().map(Option::is_some), &[]);
        factors::differentiate(program, &self.factors, &activity)
    }

    /// For each global array, whether the kernel reads it in a way that a derivative can follow.
    pub fn loaded(&self) -> Vec<bool> {
        let mut loaded = EntitySet::new();
        self.program.body.walk(&mut |inst| loaded.extend(inst.op.array().filter(|_| matches!(inst.op, Op::Load(_)))));
        self.program.globals().take(self.count).map(|array| loaded.contains(array)).collect()
    }

    /// The kernel that does all that the original does, and also computes tangents.
    pub fn forward(&self, derivatives: &[Option<Derivative>]) -> Outcome<Derived> {
        let activity = |program: &Program| self.activity(program, derivatives.iter().map(Option::is_some), &[]);
        let program = self.with_factors(self.program.clone(), derivatives);
        let known = activity(&program);
        let program = prepare::order_atomics(program, &known, |op| op == BinOp::Add);
        let activity = activity(&program);
        activity.check_calls(&program)?;
        let (b, arrays, duals) = self.add_derivatives(program, derivatives);
        Ok(Derived { program: forward::transform(b, &activity, duals), arrays })
    }

    /// The kernel that takes the gradients of what the original wrote, and adds to those of what it read.
    pub fn reverse(&self, derivatives: &[Option<Derivative>], options: &Options) -> Outcome<(Derived, Footprint)> {
        let activity = |program: &Program| self.activity(program, derivatives.iter().map(Option::is_some), &[]);
        let program = self.with_factors(prepare::for_replay(self.program.clone()), derivatives);
        let program = clean_up(prepare::fix_ties(program), options);
        let known = activity(&program);
        let program = prepare::order_atomics(program, &known, |op| matches!(op, BinOp::Add | BinOp::Min | BinOp::Max));
        let program = prepare::isolate_variables(shadow::forward_stores(program));
        let primal = clean_up(promote(program, Indices::UpTo(MAX_LOCAL_ELEMENTS)), options);
        let activity = activity(&primal);
        activity.check_calls(&primal)?;

        let (b, arrays, gradients) = self.add_derivatives(primal.clone(), derivatives);
        let (program, needed) = reverse::transform(b, &activity, gradients)?;
        let footprint = Footprint::of(&primal, &needed, &self.positions)?;
        Ok((Derived { program: prepare::without_faults(clean_up(program, options)), arrays }, footprint))
    }

    /// The footprint of a gradient that needs all that the kernel reads.
    pub fn accesses(&self, options: &Options) -> Footprint {
        let (program, mut loads) = (clean_up(self.program.clone(), options), EntitySet::new());
        program.body.walk(&mut |inst| {
            let is_read = matches!(&inst.op, Op::Load(place) if !program.is_local(place.array));
            loads.extend(inst.results.first().copied().filter(|_| is_read));
        });
        Footprint::of(&program, &loads, &self.positions).expect("only a variable can stand in the way")
    }

    fn add_derivatives(
        &self,
        program: Program,
        derivatives: &[Option<Derivative>],
    ) -> (Builder, Vec<Source>, SecondaryMap<ArrayId, Option<ArrayId>>) {
        let globals: Vec<ArrayId> = program.globals().collect();
        let mut sources: Vec<Source> = globals.iter().map(|&array| Source::Primal(self.positions[array])).collect();
        let (mut b, mut partners) = (Builder::resume(program), SecondaryMap::new());
        for (position, derivative) in derivatives.iter().enumerate() {
            let Some(Derivative { group, layout }) = derivative else { continue };
            let Array { ty, mut axes, mut compact, .. } = b.arrays[globals[position]].clone();
            if let Some((strides, is_compact)) = layout {
                axes.iter_mut().zip(strides).for_each(|(axis, &stride)| axis.stride = b.int(Ty::I64, stride.into()));
                compact = *is_compact;
            }
            partners[globals[position]] = Some(b.global(ty, axes, *group, compact));
            sources.push(Source::Derivative(position));
        }
        (b, sources, partners)
    }
}

/// The same element of another array.
fn beside(place: &Place, array: ArrayId) -> Place {
    Place { array, indices: place.indices.clone() }
}

fn zero(b: &mut Builder, ty: Ty) -> Value {
    b.constant(Const::zero(ty))
}

/// Declares a variable with the type and the shape of another.
fn declare_like(b: &mut Builder, array: ArrayId) -> ArrayId {
    let description = b.arrays[array].clone();
    let copy = b.arrays.push(description);
    b.emit(Op::Declare(copy), []);
    copy
}
