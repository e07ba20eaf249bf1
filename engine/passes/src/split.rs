//! Cuts a kernel at its parallel loops. What the pieces share goes through scratch memory, unless it is cheaper to
//! compute again.

use fieldnote_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::rewrite::rewrite_block;
use crate::task::{ArraySource, Task};

/// A kernel as tasks, to be run in order.
pub struct Plan {
    pub tasks: Vec<Task>,
    pub scratch_bytes: u64,
    /// The kernel's results lie at the start of the scratch memory, eight bytes apart.
    pub results: Vec<Ty>,
    /// The accesses for whose sake a long parallel loop runs in order.
    pub races: Vec<Site>,
}

pub(crate) fn split(mut kernel: Program) -> Plan {
    let body = std::mem::take(&mut kernel.body);
    let sources =
        kernel.globals().enumerate().map(|(position, array)| (array, ArraySource::Kernel(position))).collect();
    let mut splitter = Splitter { b: Builder::resume(kernel), sources, scratch_bytes: 0 };
    let results: Vec<Ty> = body.yields.iter().map(|&value| splitter.b.ty(value)).collect();

    splitter.b.reopen(Block { insts: body.insts, yields: Vec::new() });
    for value in body.yields {
        let place = splitter.scratch_scalar(splitter.b.ty(value));
        splitter.b.store(place, value);
    }
    let (recipes, mut pieces) = cut(&splitter.b.close(Vec::new()).insts, &splitter.b);
    splitter.share_variables(&mut pieces);
    splitter.share_values(&mut pieces, &recipes);

    let has_effect = |piece: &Block| piece.insts.iter().any(|inst| !matches!(inst.op, Op::Pure(_) | Op::Load(_)));
    let tasks = pieces
        .into_iter()
        .filter(has_effect)
        .map(|piece| Task::extract(&splitter.b, piece, &splitter.sources))
        .collect();
    Plan { tasks, scratch_bytes: splitter.scratch_bytes, results, races: Vec::new() }
}

/// The instructions that compute a value from leaves alone, each with its position in the kernel.
type Recipes = FxHashMap<Value, (usize, Inst)>;

fn cut(insts: &[Inst], program: &Program) -> (Recipes, Vec<Block>) {
    let (mut recipes, mut pieces) = (Recipes::default(), vec![Block::default()]);
    for (position, inst) in insts.iter().enumerate() {
        let mut from_leaves = matches!(inst.op, Op::Pure(_));
        inst.op.operands(|value| from_leaves &= program.leaf(*value).is_some() || recipes.contains_key(value));
        if from_leaves {
            recipes.insert(inst.results[0], (position, inst.clone()));
        } else if let Op::Parallel(_) = inst.op {
            pieces.extend([Block { insts: vec![inst.clone()], yields: Vec::new() }, Block::default()]);
        } else {
            pieces.last_mut().expect("there is a piece").insts.push(inst.clone());
        }
    }
    (recipes, pieces)
}

struct Splitter {
    b: Builder,
    sources: FxHashMap<ArrayId, ArraySource>,
    scratch_bytes: u64,
}

impl Splitter {
    fn move_to_scratch(&mut self, array: ArrayId) {
        let bytes =
            self.b.element_count(array).expect("a variable has a fixed size") * self.b.arrays[array].ty.bytes() as u64;
        // Counting down from the top gives groups that the kernel's own do not reach.
        self.b.arrays[array].storage = Storage::Global { group: u32::MAX - array.as_u32() };
        self.sources.insert(array, ArraySource::Scratch(self.scratch_bytes));
        self.scratch_bytes += bytes.next_multiple_of(8);
    }

    fn scratch_scalar(&mut self, ty: Ty) -> Place {
        let array =
            self.b.arrays.push(Array { ty, axes: Vec::new(), storage: Storage::Local, compact: true, padded: false });
        self.move_to_scratch(array);
        Place::scalar(array)
    }

    /// Moves to scratch memory each variable that a piece uses and an earlier one declares.
    fn share_variables(&mut self, pieces: &mut [Block]) {
        let mut home = FxHashMap::default();
        for (position, piece) in pieces.iter().enumerate() {
            piece.walk(&mut |inst| {
                if let Some(array) = inst.op.array().filter(|&array| self.b.is_local(array))
                    && *home.entry(array).or_insert(position) != position
                {
                    self.move_to_scratch(array);
                }
            });
        }
        for piece in pieces.iter_mut() {
            if piece.insts.iter().any(|inst| matches!(inst.op, Op::Declare(array) if !self.b.is_local(array))) {
                *piece = rewrite_block(&mut self.b, std::mem::take(piece), &mut |b, inst| match inst.op {
                    Op::Declare(array) if !b.is_local(array) => Some(clear(b, array, Values::new())),
                    _ => None,
                });
            }
        }
    }

    /// Gives each piece the values that it uses and does not define.
    fn share_values(&mut self, pieces: &mut [Block], recipes: &Recipes) {
        let (mut home, mut spilled) = (FxHashMap::default(), FxHashMap::default());
        for position in 0..pieces.len() {
            let (mut pending, mut seen) = (Vec::new(), FxHashSet::default());
            pieces[position].uses(&mut |value| pending.push(value));
            let (mut loads, mut computed) = (Vec::new(), Vec::new());
            while let Some(value) = pending.pop() {
                if let Some(recipe) = recipes.get(&value).filter(|_| seen.insert(value)) {
                    recipe.1.op.operands(|&operand| pending.push(operand));
                    computed.push(recipe);
                } else if let Some(&(source, site)) = home.get(&value).filter(|_| seen.insert(value)) {
                    let place = spilled.entry(value).or_insert_with(|| {
                        let place = self.scratch_scalar(self.b.ty(value));
                        let piece: &mut Block = &mut pieces[source];
                        piece.insts.push(Inst { op: Op::Store(place.clone(), value), results: Values::new(), site });
                        place
                    });
                    loads.push(Inst { op: Op::Load(place.clone()), results: [value].into_iter().collect(), site });
                }
            }
            for inst in &pieces[position].insts {
                home.extend(inst.results.iter().map(|&result| (result, (position, inst.site))));
            }
            computed.sort_by_key(|(order, _)| *order);
            pieces[position]
                .insts
                .splice(0..0, loads.into_iter().chain(computed.into_iter().map(|(_, inst)| inst.clone())));
        }
    }
}

/// Stores zero in every element whose first indices are these.
fn clear(b: &mut Builder, array: ArrayId, mut indices: Values) -> Values {
    if let Some(&axis) = b.arrays[array].axes.get(indices.len()) {
        let zero = b.int(b.ty(axis.extent), 0);
        let range = b.range(zero, axis.extent);
        indices.push(range.index);
        let body = b.block(|b| clear(b, array, indices).to_vec());
        b.repeat(Some(range), body);
    } else {
        let zero = b.constant(Const::zero(b.arrays[array].ty));
        b.store(Place { array, indices }, zero);
    }
    Values::new()
}
