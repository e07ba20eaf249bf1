//! What the lowering hands to a back end and to the host.

use fieldnote_ir::*;

use super::interface::Interface;
use super::{Grid, Message};

/// The workgroup memory that every device has, and the size from which a variable is better off there.
const WORKGROUP_BYTES: u64 = 16 << 10;
const LARGE_BYTES: u64 = 256;

/// What the host passes for an argument. Arrays are named by their position among the global ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This word of the task's launch.
    Word(usize),
    /// The array's address, rounded down to a multiple of `alignment`.
    Address { array: usize, alignment: u64 },
    /// How many elements of `size` bytes the array starts after the start of its buffer, or, on a device with
    /// addresses, after a multiple of `period` bytes.
    Skew { array: usize, size: u64, period: u64 },
    /// How many groups earlier dispatches of this launch have run.
    FirstGroup,
    /// How many groups the launch has in all.
    Groups,
    /// The number by which messages name their launch.
    Launch,
    /// The count of interrupts when the launch was made.
    Interrupts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub source: Source,
    /// Of 32 or 64 bits.
    pub ty: Ty,
    /// In bytes, within the block of all arguments.
    pub offset: usize,
}

/// Where a parameter's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// The thread's number within its group.
    Lane,
    /// The group's number within its dispatch.
    Group,
    Argument(Argument),
}

/// Where an array lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Space {
    /// Each thread has its own, whose elements start undefined.
    #[default]
    Private,
    /// Each group has its own. Unless it is a variable, it has an element for each thread.
    Workgroup,
    /// At the address that this parameter holds.
    Pointer(Value),
    /// In this one of [`Kernel::bindings`].
    Binding(usize),
}

/// One window of the buffer that a global array lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub array: usize,
    pub window: u32,
    pub ty: Ty,
}

/// The code of one thread.
///
/// Every access has one signed index. There is no check, print, call, parallel loop or loop with a range. Types
/// of 8 and 16 bits are only loaded, stored and converted, and a shader has no `f16` at all.
pub struct Kernel {
    pub program: Program,
    /// The parameters that the code uses.
    pub inputs: Vec<(Value, Input)>,
    pub argument_bytes: usize,
    /// The arrays that the code uses.
    pub arrays: Vec<(ArrayId, Space)>,
    pub bindings: Vec<Binding>,
    pub grid: Grid,
    /// Everything that the code may report.
    pub messages: Vec<Message>,
}

/// Where the arrays of a program lie, with every binding that they might use.
pub(super) type Spaces = (SecondaryMap<ArrayId, Space>, Vec<Binding>);

impl Kernel {
    pub(super) fn assemble(
        program: Program,
        (spaces, candidates): Spaces,
        interface: &Interface,
        grid: Grid,
        messages: Vec<Message>,
    ) -> Kernel {
        let (mut used, mut accessed) = (EntitySet::new(), EntitySet::new());
        program.body.uses(&mut |value| used.extend([value]));
        program.body.walk(&mut |inst| accessed.extend(inst.op.array()));
        let mut arrays: Vec<_> = accessed.iter().map(|array| (array, spaces[array])).collect();
        let (mut bindings, mut room) = (Vec::new(), if grid.group_size == 1 { WORKGROUP_BYTES } else { 0 });
        for (array, space) in &mut arrays {
            match space {
                // Drivers turn a run-time index into a private array into a tree of branches, which for a large one
                // takes minutes to compile. A lone thread has the group's memory to itself.
                Space::Private => {
                    let ty = program.arrays[*array].ty;
                    let bytes = program.element_count(*array).unwrap_or(0) * ty.bytes() as u64;
                    if ty != Ty::U1 && (LARGE_BYTES..=room).contains(&bytes) {
                        (*space, room) = (Space::Workgroup, room - bytes);
                    }
                }
                Space::Pointer(address) => used.extend([*address]),
                Space::Binding(slot) => {
                    let binding = candidates[*slot];
                    *slot = bindings.iter().position(|&other| other == binding).unwrap_or(bindings.len());
                    bindings.extend((*slot == bindings.len()).then_some(binding));
                }
                Space::Workgroup => {}
            }
        }
        let param =
            |value| if let Some(Leaf::Param(param)) = program.leaf(value) { Some((value, param)) } else { None };
        let mut params: Vec<_> = used.iter().filter_map(param).collect();
        // With the wide ones first, each is aligned.
        params.sort_by_key(|&(value, _)| std::cmp::Reverse(program.ty(value).bytes()));
        let mut argument_bytes = 0;
        let input = |(value, param): (Value, ParamId)| {
            let Some(source) = interface.sources[param] else {
                return (value, if value == interface.lane { Input::Lane } else { Input::Group });
            };
            let argument = Argument { source, ty: program.ty(value), offset: argument_bytes };
            argument_bytes += argument.ty.bytes();
            (value, Input::Argument(argument))
        };
        let inputs = params.into_iter().map(input).collect();
        Kernel { program, inputs, argument_bytes, arrays, bindings, grid, messages }
    }

    pub fn arguments(&self) -> impl Iterator<Item = Argument> {
        self.inputs.iter().filter_map(|(_, input)| if let Input::Argument(it) = input { Some(*it) } else { None })
    }

    /// The number of elements of a private or a workgroup array.
    pub fn length(&self, array: ArrayId) -> u32 {
        self.program.element_count(array).map_or(self.grid.group_size, |count| count.max(1) as u32)
    }
}
