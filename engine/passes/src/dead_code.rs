//! Removes what has no effect: instructions, results of branches, carried values, and variables that nothing reads.

use fieldnote_ir::*;

pub(crate) fn remove(mut program: Program) -> Program {
    let mut graph =
        Graph { program: &program, edges: Vec::new(), next_node: program.values.len() + program.arrays.len() + 1 };
    for body in program.bodies() {
        graph.block(body, ROOT);
        body.yields.iter().for_each(|&value| graph.edges.push((ROOT, value_node(value))));
    }
    let live = graph.reachable();
    let first_array = program.values.len() + 1;
    let locals: Vec<bool> = program.arrays.keys().map(|array| program.is_local(array)).collect();
    let is_read = |array: ArrayId| !locals[array.index()] || live[first_array + array.index()];
    program.bodies_mut().for_each(|body| sweep(body, &|value| live[value_node(value)], &is_read));
    program
}

/// Tells which values a block needs for its yields and its effects, those on variables from outside it included.
pub(crate) fn live_values(program: &Program, block: &Block) -> impl Fn(Value) -> bool + use<> {
    let mut graph = Graph { program, edges: Vec::new(), next_node: program.values.len() + program.arrays.len() + 1 };
    graph.block(block, ROOT);
    block.yields.iter().for_each(|&value| graph.needs(ROOT, value));
    for array in crate::usage::outer_locals_written(program, block) {
        graph.edges.push((ROOT, graph.array_node(array)));
    }
    let live = graph.reachable();
    move |value| live[value_node(value)]
}

/// The node that needs whatever the outside world can see.
const ROOT: usize = 0;

fn value_node(value: Value) -> usize {
    value.index() + 1
}

/// What needs what. The nodes are the root, the values, the arrays, and the control of each branch and loop.
struct Graph<'a> {
    program: &'a Program,
    edges: Vec<(usize, usize)>,
    next_node: usize,
}

impl Graph<'_> {
    fn array_node(&self, array: ArrayId) -> usize {
        if self.program.is_local(array) { 1 + self.program.values.len() + array.index() } else { ROOT }
    }

    fn needs(&mut self, node: usize, value: Value) {
        self.edges.push((node, value_node(value)));
    }

    fn block(&mut self, block: &Block, control: usize) {
        for inst in &block.insts {
            if let Op::Pure(_) = inst.op {
                inst.op.operands(|&value| self.needs(value_node(inst.results[0]), value));
                continue;
            }
            let node = self.next_node;
            self.next_node += 1;
            self.edges.push((node, control));
            self.edges.extend(inst.results.iter().map(|&result| (value_node(result), node)));
            match &inst.op {
                Op::Loop(l) => {
                    l.range.iter().flat_map(|range| [range.begin, range.end]).for_each(|bound| self.needs(node, bound));
                    self.needs(node, l.body.yields[0]);
                    for (position, &carried) in l.carried.iter().enumerate() {
                        let (result, next) = (value_node(inst.results[position]), l.body.yields[position + 1]);
                        self.needs(result, carried);
                        self.needs(value_node(carried), l.inits[position]);
                        self.needs(value_node(carried), next);
                    }
                    // A loop that may never end is an effect.
                    self.edges.extend(l.range.is_none().then_some((ROOT, node)));
                }
                op => {
                    op.operands(|&value| self.needs(node, value));
                    for inner in op.blocks() {
                        inst.results
                            .iter()
                            .zip(&inner.yields)
                            .for_each(|(&result, &value)| self.needs(value_node(result), value));
                    }
                    self.edges.extend(op.written().map(|array| (self.array_node(array), node)));
                    self.edges.extend(
                        op.array().filter(|_| !inst.results.is_empty()).map(|array| (node, self.array_node(array))),
                    );
                    self.edges.extend(is_observable(op).then_some((ROOT, node)));
                }
            }
            inst.op.blocks().iter().for_each(|inner| self.block(inner, node));
        }
    }

    fn reachable(self) -> Vec<bool> {
        // Each node's edges form a linked list, which needs neither sorting nor an allocation for each node.
        let mut first = vec![usize::MAX; self.next_node];
        let next: Vec<usize> =
            self.edges.iter().enumerate().map(|(edge, &(from, _))| std::mem::replace(&mut first[from], edge)).collect();
        let (mut live, mut pending) = (vec![false; self.next_node], vec![ROOT]);
        while let Some(node) = pending.pop() {
            let mut edge = if std::mem::replace(&mut live[node], true) { usize::MAX } else { first[node] };
            while edge != usize::MAX {
                pending.push(self.edges[edge].1);
                edge = next[edge];
            }
        }
        live
    }
}

fn is_observable(op: &Op) -> bool {
    matches!(op, Op::Check { .. } | Op::Assume(_) | Op::Print(_) | Op::Call(..) | Op::Thread(_))
}

fn keep<T>(items: &mut Vec<T>, skipped: usize, kept: &[bool]) {
    let mut flags = std::iter::repeat_n(&true, skipped).chain(kept);
    items.retain(|_| *flags.next().expect("one flag for each item"));
}

fn sweep(block: &mut Block, is_live: &impl Fn(Value) -> bool, is_read: &impl Fn(ArrayId) -> bool) {
    block.insts.retain_mut(|inst| {
        if inst.op.blocks().is_empty() {
            return inst.results.iter().any(|&result| is_live(result))
                || inst.op.written().is_some_and(is_read)
                || is_observable(&inst.op);
        }
        let mut kept: Vec<bool> = inst.results.iter().map(|&result| is_live(result)).collect();
        let is_used = kept.contains(&true);
        match &mut inst.op {
            Op::Loop(l) => {
                kept = l.carried.iter().map(|&carried| is_live(carried)).collect();
                keep(&mut l.carried, 0, &kept);
                keep(&mut l.inits, 0, &kept);
            }
            Op::Parallel(parallel) => keep(&mut parallel.reductions, 0, &kept),
            _ => {}
        }
        inst.results = inst.results.iter().zip(&kept).filter(|(_, kept)| **kept).map(|(&result, _)| result).collect();
        for inner in inst.op.blocks_mut() {
            let skipped = inner.yields.len() - kept.len();
            keep(&mut inner.yields, skipped, &kept);
            sweep(inner, is_live, is_read);
        }
        let has_effect = |inner: &Block| inner.insts.iter().any(|inst| !matches!(inst.op, Op::Pure(_)));
        is_used || matches!(&inst.op, Op::Loop(l) if l.range.is_none()) || inst.op.blocks().iter().any(has_effect)
    });
}
