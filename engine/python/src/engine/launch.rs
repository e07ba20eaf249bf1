//! One specialisation of a kernel, and its launch.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use fieldnote_frontend::fail;
use fieldnote_frontend::guards::{Guards, Storages};
use fieldnote_frontend::lower::{ArraySignature, Binding};
use fieldnote_frontend::session::{Engine, raise};
use fieldnote_frontend::sparse::{self, PartId, Parts};
use fieldnote_frontend::storage::Storage;
use fieldnote_ir::{Const, Program};
use fieldnote_passes::with_deep_stack;
use fieldnote_runtime::{Allocation, Executable, Reports};
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::reports::{self, Origin};
use super::signature::{Arguments, ArrayArgument};

pub struct Specialisation {
    pub guards: Guards,
    pub signatures: Vec<ArraySignature>,
    pub bindings: Vec<Binding>,
    /// Which bindings overlapped when this was lowered. See [`Memories::groups`].
    pub groups: Groups,
    pub executable: Executable,
    /// The executable's arrays that follow the bindings.
    pub parts: Vec<PartId>,
    pub origin: Arc<Origin>,
    pub derivable: super::gradient::Derivable,
    /// The kernel's count of launches when this was last used.
    pub used: AtomicU64,
    /// The specialisation that was launched after this one last time, as a guess for next time.
    pub successor: AtomicUsize,
}

pub type Groups = SmallVec<[u32; 16]>;

/// The memory of each binding, kept alive for one launch.
#[derive(Default)]
pub struct Memories {
    held: SmallVec<[Arc<Allocation>; 8]>,
    addresses: SmallVec<[u64; 16]>,
    ranges: SmallVec<[Range<u64>; 16]>,
    /// The bindings that are fields in trees, by position.
    members: Vec<(usize, Arc<Storage>)>,
}

impl Memories {
    #[inline]
    pub fn gather(
        &mut self,
        py: Python,
        bindings: &[Binding],
        storages: &Storages,
        arguments: &Arguments,
    ) -> PyResult<()> {
        self.held.clear();
        self.addresses.clear();
        self.ranges.clear();
        self.members.clear();
        for binding in bindings {
            let memory = match *binding {
                Binding::Field(position) => {
                    let storage = &storages[position];
                    self.members.extend(storage.member().map(|_| (self.addresses.len(), storage.clone())));
                    storage.memory(py)?
                }
                Binding::Argument(number) => match &arguments.arrays[number] {
                    ArrayArgument::Device(memory, _) => memory.clone(),
                    ArrayArgument::Host(array) => {
                        let range = array.view.range();
                        self.addresses.push(array.view.pointer as u64);
                        self.ranges.push(range.start as u64..range.end as u64);
                        continue;
                    }
                },
            };
            let address = memory.address();
            self.addresses.push(address);
            self.ranges.push(address..address + memory.bytes());
            self.held.push(memory);
        }
        Ok(())
    }

    fn member(&self, binding: usize) -> Option<&Storage> {
        self.members.iter().find(|(position, _)| *position == binding).map(|(_, storage)| &**storage)
    }

    /// Rewrites a program whose global arrays are these bindings, if some of them are fields in trees.
    pub fn expand(
        &self,
        program: Program,
        gradients: &[[usize; 2]],
        engine: &Engine,
    ) -> PyResult<(Program, Vec<PartId>)> {
        let fields: Vec<_> = (0..self.addresses.len()).map(|binding| self.member(binding)).collect();
        with_deep_stack(|| sparse::expand(program, &fields, gradients, &engine.session))
    }

    /// Whether [`groups`](Self::groups) would give these. A few arrays that are all apart need no sorting to tell.
    #[inline]
    pub fn has_groups(&self, groups: &[u32]) -> bool {
        let ranges = self.ranges.as_slice();
        let is_alone = |(at, (range, &group)): (usize, (&Range<u64>, &u32))| {
            group as usize == at
                && ranges[..at].iter().all(|other| other.end <= range.start || range.end <= other.start)
        };
        (ranges.len() <= 8 && ranges.iter().zip(groups).enumerate().all(is_alone)) || self.groups()[..] == *groups
    }

    /// For each binding, the first of those whose memory overlaps its own, directly or through others.
    #[inline]
    pub fn groups(&self) -> Groups {
        let mut groups: Groups = (0..self.ranges.len() as u32).collect();
        let mut sorted = groups.clone();
        let range = |binding: u32| &self.ranges[binding as usize];
        sorted.sort_unstable_by_key(|&binding| range(binding).start);
        let mut end = 0;
        let overlaps = |&before: &u32, &binding: &u32| {
            end = range(before).end.max(end);
            range(binding).start < end
        };
        for run in sorted.chunk_by(overlaps).filter(|run| run.len() > 1) {
            let first = *run.iter().min().expect("a run is not empty");
            run.iter().for_each(|&binding| groups[binding as usize] = first);
        }
        groups
    }
}

impl Specialisation {
    /// The bindings that are other libraries' arrays.
    fn host_arrays<'a>(
        &'a self,
        arguments: &'a Arguments,
    ) -> impl Iterator<Item = (usize, &'a super::buffer::HostArray)> {
        self.bindings.iter().enumerate().filter_map(|(position, binding)| match binding {
            Binding::Argument(number) if let ArrayArgument::Host(array) = &arguments.arrays[*number] => {
                Some((position, &**array))
            }
            _ => None,
        })
    }

    /// Runs the kernel. `memories` must have been gathered for this specialisation, with its `groups`.
    #[inline]
    pub fn launch(
        &self,
        py: Python,
        engine: &Engine,
        arguments: &Arguments,
        memories: &mut Memories,
    ) -> PyResult<SmallVec<[Const; 4]>> {
        let (session, executable, params) = (&engine.session, &self.executable, &arguments.params[..]);
        let is_simple = arguments.arrays.is_empty() && self.parts.is_empty() && !engine.profile && !engine.debug;
        if !is_simple || !executable.is_quick(session, params) {
            return self.launch_with_care(py, engine, arguments, memories);
        }
        let mut reports = Reports::default();
        // SAFETY: the guards and groups matched, so the memory is laid out as the program says, and `memories` keeps it
        // alive.
        let results = unsafe { executable.launch(session, &memories.addresses, params, &mut reports) };
        if !reports.is_empty() {
            reports::deliver(py, reports)?;
        }
        results.map_err(raise)
    }

    /// For a launch that has arrays to check or copy, has trees to settle, or takes long.
    fn launch_with_care(
        &self,
        py: Python,
        engine: &Engine,
        arguments: &Arguments,
        memories: &mut Memories,
    ) -> PyResult<SmallVec<[Const; 4]>> {
        let (session, executable, params) = (&engine.session, &self.executable, &arguments.params[..]);
        if let Some((position, _)) =
            self.host_arrays(arguments).find(|(at, array)| executable.writes[*at] && !array.is_writable())
        {
            fail!(PyValueError, "the kernel writes to `{}`, which is read-only", self.origin.names[position]);
        }
        // A GPU gets one copy of each group of overlapping host arrays.
        let (mut copies, mut borrows) = (Vec::new(), false);
        if !session.device().info().is_host {
            let mut arrays: Vec<_> = self.host_arrays(arguments).collect();
            borrows = !arrays.is_empty();
            arrays.retain(|(_, array)| !array.is_on_device);
            arrays.sort_by_key(|(position, _)| self.groups[*position]);
            for group in arrays.chunk_by(|(a, _), (b, _)| self.groups[*a] == self.groups[*b]) {
                let range = group
                    .iter()
                    .map(|(_, array)| array.view.range())
                    .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                // SAFETY: the arrays overlap, so the range is all theirs, and `arguments` keeps their buffers.
                let shared = unsafe { session.share(range.expect("a group is not empty")) }.map_err(raise)?;
                group
                    .iter()
                    .for_each(|(position, array)| memories.addresses[*position] = shared.address(array.view.pointer));
                copies.push((shared, group.iter().any(|(position, _)| executable.writes[*position])));
            }
        }
        let member = |binding| memories.member(binding).expect("a part belongs to a field in a tree");
        let parts = Parts::gather(&self.parts, member, &executable.writes[self.bindings.len()..], session)?;
        memories.addresses.extend(parts.memories.iter().map(|memory| memory.address()));
        let (addresses, mut reports) = (&memories.addresses[..], Reports::default());
        // With `debug`, a GPU's fault is raised by the call that caused it. Another library may read or free its array
        // on any stream, as soon as the call returns.
        let waits = !session.device().info().is_host && (borrows || engine.profile || engine.debug);
        let mut run = || {
            // SAFETY: the guards, signatures and groups matched, so the memory is laid out as the program says, and
            // `memories`, `arguments` and `copies` keep it alive.
            let results = unsafe { executable.launch(session, addresses, params, &mut reports) }?;
            if waits {
                session.sync(&mut reports)?;
            }
            // SAFETY: an array that is written to was found to be writable.
            copies.iter().filter(|(_, written)| *written).try_for_each(|(shared, _)| unsafe { shared.write_back() })?;
            Ok(results)
        };
        let results = if !waits && executable.is_quick(session, params) {
            run()
        } else {
            // An interrupt that came while the kernel was compiled must keep it from starting.
            fieldnote_runtime::interrupt::watching(|| py.check_signals().map(|()| py.detach(run)))?
        };
        parts.settle(session)?;
        if !reports.is_empty() {
            reports::deliver(py, reports)?;
        }
        results.map_err(raise)
    }
}
