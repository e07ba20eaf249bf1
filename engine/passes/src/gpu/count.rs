//! Lets the host work out how many iterations a task's parallel loop has, to size the grid.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::promote::constant_offset;

#[derive(Clone, Copy, Debug)]
enum Step {
    Const(Const),
    Word(usize, Ty),
    /// Its operands are positions of earlier steps.
    Pure(Expr),
    /// The element this many bytes into the global array at this position.
    Load(usize, i64, Ty),
}

/// The instructions that the bounds of the loop depend on. Serial code counts as one iteration.
#[derive(Clone, Debug, Default)]
pub struct Count {
    steps: Vec<Step>,
    bounds: Vec<[usize; 2]>,
}

impl Count {
    /// `None` if the bounds take more than arithmetic and loads from fixed places.
    pub(super) fn of(task: &Program) -> Option<Count> {
        let definitions = task.body.insts.iter().filter_map(|inst| Some((*inst.results.first()?, &inst.op))).collect();
        let mut slice = Slice { task, definitions, positions: FxHashMap::default(), count: Count::default() };
        for inst in &task.body.insts {
            let Op::Parallel(parallel) = &inst.op else { continue };
            for range in &parallel.ranges {
                let bounds = [slice.add(range.begin)?, slice.add(range.end)?];
                slice.count.bounds.push(bounds);
            }
        }
        Some(slice.count)
    }

    /// Evaluates the count for a launch's words. `load` reads the device's memory at an address, or declines.
    pub fn evaluate(&self, words: &[u64], mut load: impl FnMut(u64, Ty) -> Option<Const>) -> Option<u128> {
        let mut values = SmallVec::<[Const; 16]>::new();
        for step in &self.steps {
            values.push(match *step {
                Step::Const(constant) => constant,
                Step::Word(word, ty) => Const::from_bits(ty, *words.get(word)?),
                Step::Pure(expr) => eval::expr(expr, |operand| Some(values[operand.index()]))?,
                Step::Load(array, bytes, ty) => load(words.get(array)?.wrapping_add_signed(bytes), ty)?,
            });
        }
        let extent = |&[begin, end]: &[usize; 2]| (values[end].as_int() - values[begin].as_int()).max(0) as u128;
        Some(self.bounds.iter().map(extent).fold(1, u128::saturating_mul))
    }
}

struct Slice<'a> {
    task: &'a Program,
    definitions: FxHashMap<Value, &'a Op>,
    positions: FxHashMap<Value, usize>,
    count: Count,
}

impl Slice<'_> {
    fn add(&mut self, value: Value) -> Option<usize> {
        if let Some(&position) = self.positions.get(&value) {
            return Some(position);
        }
        let (task, ty) = (self.task, self.task.ty(value));
        let step = match (task.leaf(value), self.definitions.get(&value).copied()) {
            (Some(Leaf::Const(constant)), _) => Step::Const(constant),
            (Some(Leaf::Param(param)), _) => Step::Word(task.globals().count() + param.index(), ty),
            (_, Some(Op::Load(place))) => {
                let array = task.globals().position(|array| array == place.array)?;
                Step::Load(array, constant_offset(task, place)? as i64 * ty.bytes() as i64, ty)
            }
            (_, Some(op @ Op::Pure(_))) => {
                let (mut op, mut is_known) = (op.clone(), true);
                op.operands_mut(|operand| match self.add(*operand) {
                    Some(position) => *operand = Value::new(position),
                    None => is_known = false,
                });
                match op {
                    Op::Pure(expr) if is_known => Step::Pure(expr),
                    _ => return None,
                }
            }
            _ => return None,
        };
        self.count.steps.push(step);
        self.positions.insert(value, self.count.steps.len() - 1);
        Some(self.count.steps.len() - 1)
    }
}
