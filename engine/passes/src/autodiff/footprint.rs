//! The elements that a launch may write, and those that its gradient reads, as boxes that depend on its parameters.

use fieldnote_ir::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::order::{Access, Directory, Level, Order};
use super::{Extent, Obstacle, Outcome};

/// The least and the greatest value of an integer.
type Interval = (i128, i128);

/// Accesses of one array that have the same bounds.
pub struct Touch {
    /// The array's position among the kernel's global ones.
    pub array: usize,
    pub site: Site,
    /// Whether the indices run over the whole box, and do not merely lie within it.
    pub is_tight: bool,
    /// Whether each element of the box is surely assigned.
    pub replaces: bool,
    /// The nodes for the index, where it has bounds, and for the extent of each axis.
    axes: Vec<(Option<usize>, usize)>,
}

/// A need and a write of one launch that reach the same element if their boxes meet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Conflict {
    pub need: usize,
    pub write: usize,
    /// If so, the value is gone after the launch. If not, it is not there before.
    pub overwrites: bool,
}

enum Node {
    Const(Const),
    Param(ParamId, Ty),
    /// From the first node up to the second, which it does not reach.
    Index(usize, usize),
    /// Its operands are numbers of nodes.
    Expr(Expr, Ty),
}

#[derive(Default)]
pub struct Footprint {
    nodes: Vec<Node>,
    pub needs: Vec<Touch>,
    pub writes: Vec<Touch>,
    pub conflicts: Vec<Conflict>,
}

impl Footprint {
    /// `needed` holds the results of the loads that the gradient repeats, and of the atomics whose last value it reads.
    pub(super) fn of(
        program: &Program,
        needed: &EntitySet<Value>,
        positions: &SecondaryMap<ArrayId, usize>,
    ) -> Outcome<Footprint> {
        let order = Order::of(program);
        let mut survey = Survey::new(program);
        let (mut needs, mut writes) = (Vec::new(), Vec::new());
        for access in &order.accesses {
            let mut note = |is_write| {
                let array = (!program.is_local(access.place.array)).then(|| positions[access.place.array]);
                (access, array.map(|array| survey.touch(array, access.inst, is_write)))
            };
            needs.extend(access.inst.results.iter().filter(|&&result| needed.contains(result)).map(|_| note(false)));
            writes.extend(access.writes().then(|| note(true)));
        }
        for function in program.functions.values() {
            function.body.walk(&mut |inst| {
                for array in inst.op.written().into_iter().filter(|&array| !program.is_local(array)) {
                    let write = survey.touch(positions[array], inst, true);
                    let readers = needs.iter().filter(|(access, _)| program.may_overlap(access.place.array, array));
                    for need in readers.filter_map(|(_, need)| *need) {
                        survey.footprint.conflicts.extend([true, false].map(|overwrites| Conflict {
                            need,
                            write,
                            overwrites,
                        }));
                    }
                }
            });
        }

        survey.find_replacements(&writes);

        let (mut footprint, mut known) = (survey.footprint, FxHashSet::default());
        let directory = Directory::of(writes.iter().map(|&(writer, _)| writer).enumerate());
        for &(reader, need) in &needs {
            for (writer, write) in directory.near(program, reader).into_iter().map(|number| writes[number]) {
                let Some((need, write)) = need.zip(write) else {
                    if overwrites(&order, reader, writer) {
                        return Err((Obstacle::SharedVariable, reader.inst.site));
                    }
                    continue;
                };
                for conflict in [true, false].map(|overwrites| Conflict { need, write, overwrites }) {
                    let happens = || match conflict.overwrites {
                        true => overwrites(&order, reader, writer),
                        false => std::ptr::eq(reader, writer) || order.may_follow(writer, reader),
                    };
                    if !known.contains(&conflict) && happens() {
                        known.insert(conflict);
                        footprint.conflicts.push(conflict);
                    }
                }
            }
        }
        Ok(footprint)
    }

    /// The box of each need and of each write, in a launch with these parameters.
    pub fn extents(&self, params: &[u64]) -> [Vec<Extent>; 2] {
        let mut intervals: Vec<(Ty, Interval)> = Vec::with_capacity(self.nodes.len());
        let exactly = |number: Const| (number.ty(), (number.as_int(), number.as_int()));
        for node in &self.nodes {
            intervals.push(match *node {
                Node::Const(number) => exactly(number),
                Node::Param(param, ty) => exactly(Const::from_bits(ty, params[param.index()])),
                Node::Index(begin, end) => (intervals[begin].0, (intervals[begin].1.0, intervals[end].1.1 - 1)),
                Node::Expr(expr, ty) => {
                    let point = |node: Value| {
                        let (ty, (low, high)) = intervals[node.index()];
                        (low == high).then(|| Const::int(ty, low))
                    };
                    let fits = |&(low, high): &Interval| ty.limits().0 <= low && high <= ty.limits().1;
                    let wide =
                        || (ty, bound(expr, |node| intervals[node.index()].1).filter(fits).unwrap_or(ty.limits()));
                    eval::expr(expr, point).map_or_else(wide, exactly)
                }
            });
        }
        let side = |&(index, extent): &(Option<usize>, usize)| {
            let size = intervals[extent].1.1;
            let (low, high) = index.map_or((0, size), |index| intervals[index].1);
            (low.clamp(0, size) as u64, (high + 1).clamp(0, size) as u64)
        };
        [&self.needs, &self.writes]
            .map(|touches| touches.iter().map(|touch| Extent(touch.axes.iter().map(side).collect())).collect())
    }
}

/// A minimum or a maximum needs the value that the last of its kind left.
fn overwrites(order: &Order, reader: &Access, writer: &Access) -> bool {
    let is_alike = matches!((&reader.inst.op, &writer.inst.op), (Op::Atomic(a, ..), Op::Atomic(b, ..)) if a == b);
    !is_alike && order.may_follow(reader, writer)
}

/// Whether every way through the branches reaches the end of one of these paths, which are in the program's order.
fn is_unavoidable(paths: &[&[Level]]) -> bool {
    let mut sure_arm = None;
    paths.chunk_by(|a, b| a.first() == b.first()).any(|group| {
        let Some(&level) = group[0].first() else { return true };
        is_unavoidable(&Vec::from_iter(group.iter().map(|path| &path[1..])))
            && match level {
                Level::Arm(branch, _) => sure_arm.replace(branch) == Some(branch),
                _ => true,
            }
    })
}

fn bound(expr: Expr, operand: impl Fn(Value) -> Interval) -> Option<Interval> {
    let (op, (a, b), (c, d)) = match expr {
        Expr::Cast(ty, a) => return Some(operand(a)).filter(|_| ty != Ty::U1),
        Expr::Select(_, a, b) => return Some((operand(a).0.min(operand(b).0), operand(a).1.max(operand(b).1))),
        Expr::Binary(op, a, b) => (op, operand(a), operand(b)),
        _ => return None,
    };
    Some(match op {
        BinOp::Add => (a + c, b + d),
        BinOp::Sub => (a - d, b - c),
        BinOp::Mul => {
            let corners = [a.checked_mul(c)?, a.checked_mul(d)?, b.checked_mul(c)?, b.checked_mul(d)?];
            (corners.into_iter().min()?, corners.into_iter().max()?)
        }
        BinOp::Min => (a.min(c), b.min(d)),
        BinOp::Max => (a.max(c), b.max(d)),
        BinOp::Mod if c > 0 => (0, d - 1),
        BinOp::Div | BinOp::FloorDiv if a >= 0 && c > 0 => (a / d, b / c),
        _ => return None,
    })
}

/// Which values of its interval a node takes in one launch.
#[derive(Clone, Copy, PartialEq)]
enum Sweep {
    Point,
    /// All, as the loop index with this node does.
    Run(usize),
    Loose,
}

struct Survey<'a> {
    program: &'a Program,
    footprint: Footprint,
    definitions: FxHashMap<Value, &'a Op>,
    nodes: FxHashMap<Value, Option<usize>>,
    /// The arms of a branch each compute their own copy of an index, and share its node.
    expressions: FxHashMap<Expr, usize>,
    sweeps: Vec<Sweep>,
    touches: FxHashMap<TouchKey, usize>,
}

type TouchKey = (usize, bool, Vec<(Option<usize>, usize)>);

impl<'a> Survey<'a> {
    fn new(program: &'a Program) -> Self {
        let mut definitions = FxHashMap::default();
        program.body.walk(&mut |inst| {
            definitions
                .extend(inst.results.first().filter(|_| matches!(inst.op, Op::Pure(_))).map(|&it| (it, &inst.op)));
            inst.op.bound(|&value| definitions.extend([(value, &inst.op)]));
        });
        let (footprint, nodes, expressions, sweeps, touches) = Default::default();
        Survey { program, footprint, definitions, nodes, expressions, sweeps, touches }
    }

    fn touch(&mut self, array: usize, inst: &Inst, is_write: bool) -> usize {
        let place = inst.op.place().expect("a global array is not declared");
        let sides = self.program.arrays[place.array].axes.iter().zip(&place.indices);
        let axes: Vec<_> = sides
            .map(|(axis, &index)| (self.node(index), self.node(axis.extent).expect("an extent is a leaf")))
            .collect();
        let mut loops = Vec::new();
        let is_tight = axes.iter().all(|&(index, _)| match index.map_or(Sweep::Loose, |node| self.sweeps[node]) {
            Sweep::Point => true,
            Sweep::Run(index) if !loops.contains(&index) => {
                loops.push(index);
                true
            }
            _ => false,
        });
        let touches = if is_write { &mut self.footprint.writes } else { &mut self.footprint.needs };
        *self.touches.entry((array, is_write, axes.clone())).or_insert_with(|| {
            touches.push(Touch { array, site: inst.site, is_tight, replaces: false, axes });
            touches.len() - 1
        })
    }

    /// Sets [`Touch::replaces`], given each write with the number of its touch.
    fn find_replacements(&mut self, writes: &[(&Access, Option<usize>)]) {
        let mut stores = vec![Vec::new(); self.footprint.writes.len()];
        for &(access, number) in writes.iter().filter(|(access, _)| matches!(access.inst.op, Op::Store(..))) {
            let Some(number) = number else { continue };
            // A serial loop may be empty. If its index runs along the box, so is the box.
            let axes = &self.footprint.writes[number].axes;
            let is_swept = |index: Value| {
                let run = self.nodes.get(&index).copied().flatten().map(Sweep::Run);
                run.is_some() && axes.iter().any(|&(node, _)| node.map(|node| self.sweeps[node]) == run)
            };
            let is_whole = |level: &Level| match *level {
                Level::Serial(_, index, is_complete) => is_complete && index.is_some_and(is_swept),
                _ => true,
            };
            stores[number].extend(access.path.iter().all(is_whole).then_some(&access.path[..]));
        }
        for (touch, paths) in self.footprint.writes.iter_mut().zip(stores) {
            touch.replaces = touch.is_tight && is_unavoidable(&paths);
        }
    }

    fn sweep(&self, node: &Node) -> Sweep {
        let of = |node: Value| self.sweeps[node.index()];
        let mut is_point = true;
        match *node {
            Node::Const(_) | Node::Param(..) => {}
            Node::Index(begin, end) if [begin, end].iter().all(|&bound| self.sweeps[bound] == Sweep::Point) => {
                return Sweep::Run(self.sweeps.len());
            }
            Node::Index(..) => is_point = false,
            Node::Expr(Expr::Cast(_, a), _) => return of(a),
            Node::Expr(Expr::Binary(BinOp::Add | BinOp::Sub, a, b), _) if [of(a), of(b)].contains(&Sweep::Point) => {
                return if of(a) == Sweep::Point { of(b) } else { of(a) };
            }
            Node::Expr(expr, _) => Op::Pure(expr).operands(|&operand| is_point &= of(operand) == Sweep::Point),
        }
        if is_point { Sweep::Point } else { Sweep::Loose }
    }

    /// The node that bounds a value, unless that depends on memory.
    fn node(&mut self, value: Value) -> Option<usize> {
        if let Some(&known) = self.nodes.get(&value) {
            return known;
        }
        let node = self.describe(value).map(|node| {
            let next = self.sweeps.len();
            let number =
                if let Node::Expr(expr, _) = node { *self.expressions.entry(expr).or_insert(next) } else { next };
            if number == next {
                self.sweeps.push(self.sweep(&node));
                self.footprint.nodes.push(node);
            }
            number
        });
        *self.nodes.entry(value).or_insert(node)
    }

    fn describe(&mut self, value: Value) -> Option<Node> {
        let ty = Some(self.program.ty(value)).filter(|ty| ty.is_int())?;
        let ranges = match (self.program.leaf(value), self.definitions.get(&value).copied()) {
            (Some(Leaf::Const(number) | Leaf::Slot(number)), _) => return Some(Node::Const(number)),
            (Some(Leaf::Param(param)), _) => return Some(Node::Param(param, ty)),
            (_, Some(Op::Loop(l))) => l.range.as_slice(),
            (_, Some(Op::Parallel(parallel))) => &parallel.ranges,
            (_, op) => {
                let (mut op, mut is_known) = (op?.clone(), true);
                op.operands_mut(|operand| match self.node(*operand) {
                    Some(node) => *operand = Value::new(node),
                    None => is_known = false,
                });
                return if let (Op::Pure(expr), true) = (op, is_known) { Some(Node::Expr(expr, ty)) } else { None };
            }
        };
        let range = ranges.iter().find(|range| range.index == value)?;
        Some(Node::Index(self.node(range.begin)?, self.node(range.end)?))
    }
}
