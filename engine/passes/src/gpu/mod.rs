//! The one lowering for every GPU. It turns a task into the code of a single thread, in so small a part of the IR that
//! a back end only has to spell it. [`lower`] lists the steps.

mod count;
mod flatten;
mod grid;
mod group;
mod interface;
mod kernel;
mod loops;
pub mod mailbox;
mod memory;
mod mesa;
mod narrow;
mod portable;
mod recursion;
mod renaming;
mod report;
mod speculation;

use fieldnote_ir::*;

pub use count::Count;
pub use grid::Grid;
pub use kernel::{Argument, Binding, Input, Kernel, Source, Space};
pub use mailbox::Message;

use crate::pipeline::{lower_with, verified};
use crate::promote::{Indices, promote};
use crate::{Options, clean_up, hoist, math};
use interface::Interface;

/// What a device can do, and how it likes its work cut up.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Whether code is a shader, which has no sure `f16` and leaves many corner cases undefined.
    pub is_shader: bool,
    /// Whether the driver runs threads on the CPU, which changes the best schedule and brings Mesa's limits.
    pub is_software: bool,
    pub f64: bool,
    /// Whether single bytes and pairs of bytes can be loaded and stored.
    pub small_accesses: bool,
    pub atomics_64: bool,
    /// Whether atomic addition is native, for `f32` and for `f64`.
    pub float_atomics: [bool; 2],
    /// For a device that reaches memory through bindings, not addresses.
    pub bindings: Option<Bindings>,
    /// How many groups of threads keep the device busy.
    pub resident_groups: u32,
    /// The most groups in one dispatch.
    pub max_groups: u32,
    /// The most threads in a group, and the most workgroup memory that it may have.
    pub max_group_size: u32,
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Bindings {
    /// How many one kernel may use.
    pub count: usize,
    /// The size of the window that each shows, a power of two.
    pub bytes: u64,
}

/// How a global array is bound, where one binding of its own will not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The position of the array whose bindings this one uses. It lies in the same buffer, or is this array.
    pub owner: usize,
    /// How many windows the buffer needs.
    pub windows: u32,
}

/// Mesa's software drivers silently end every loop of a thread once it has run this many iterations in all.
pub const SOFTWARE_LOOP_LIMIT: u64 = 65_535;
/// They also ignore the conditions of branches that are nested more than 80 deep.
const SOFTWARE_NESTING_LIMIT: usize = 76;

/// Lowers an optimised task, or says in words why the device cannot run it.
///
/// The kernel's global arrays are the task's, then the [`mailbox`], then the count of interrupts. `placements` is
/// empty, or has an entry for each.
pub fn lower(task: Program, options: &Options, target: &Target, placements: &[Placement]) -> Result<Kernel, String> {
    // While the loop's bounds are still the few instructions that the user wrote.
    let count = Count::of(&task);
    // A variable that stays in memory is far from a GPU's registers.
    let task = promote(task, Indices::UpTo(16));
    let task = lower_with(task, options, math::Means { fused: !target.is_shader, library: false });
    let task = if target.is_software { verified("speculation", speculation::assume_small_angles(task)) } else { task };
    // Before all that looks at the body alone.
    let (task, stack) = recursion::remove(task);
    let mut b = Builder::resume(verified("recursion", task));
    let mut interface = Interface::add_to(&mut b);
    let plan = memory::Plan::of(&b, target);
    let grid = Grid::choose(&b, count, target, &plan);

    // With one offset for each access, it takes one select to make an access harmless after a fault.
    let (mut b, mut occupied) = flatten::flatten(b, &interface);
    let open = |size| group::Group::open(&mut b, size, target, &interface, &mut occupied);
    let group = grid.asked_size.map(open).transpose()?;
    let mut reporter = report::Reporter::start(&mut b, &interface, occupied, grid.may_be_cut);
    let mut body = std::mem::take(&mut b.body);
    if grid.polls && !target.is_software {
        body = loops::add_polls(&mut b, body, &interface);
    }
    grid.emit(&mut b, body, &mut reporter, &interface);
    let messages = reporter.into_messages()?;
    let mut program = verified("the grid", b.finish(Vec::new()));
    if let Some(group) = group {
        // After the checks and the grid, which bring branches of their own.
        program = verified("groups", group.converge(program));
    }
    let program = promote(program, Indices::Constant);

    let (program, spaces) = memory::lower(program, &plan, target, placements, &mut interface);
    let program = verified("memory", interface.widen_params(program));
    let mut program = verified("narrow", narrow::widen(program, !target.is_shader));
    if target.is_shader {
        program = verified("portable", portable::rewrite_corner_cases(program, target));
        // Once every constant is in its place.
        program = verified("specials", portable::keep_specials(clean_up(program, options), &interface));
    }
    if target.is_software {
        program = verified("mesa", mesa::shorten_walks(mesa::avoid_faults(program), &interface));
    }
    // Last, since the passes assume that a variable starts as zeros.
    let program = verified("loops", loops::make_plain(hoist(clean_up(program, options)), &stack));
    check_limits(&program, &grid, target)?;
    Ok(Kernel::assemble(program, spaces, &interface, grid, messages))
}

fn check_limits(program: &Program, grid: &Grid, target: &Target) -> Result<(), String> {
    if grid.group_size > target.max_group_size {
        let (size, most) = (grid.group_size, target.max_group_size);
        return Err(format!("this loop needs blocks of {size} threads, and the device allows {most}"));
    }
    let mut has_f64 = false;
    program.body.uses(&mut |value| has_f64 |= program.ty(value) == Ty::F64);
    if has_f64 && !target.f64 {
        return Err("this device has no 64-bit floats (shaderFloat64); use ti.f32, or another back end".into());
    }
    if target.is_software && depth(&program.body) > SOFTWARE_NESTING_LIMIT {
        return Err(format!(
            "this software driver cannot nest branches and loops more than {SOFTWARE_NESTING_LIMIT} deep; use ti.cpu"
        ));
    }
    Ok(())
}

fn depth(block: &Block) -> usize {
    block.insts.iter().flat_map(|inst| inst.op.blocks()).map(|inner| 1 + depth(inner)).max().unwrap_or(0)
}
