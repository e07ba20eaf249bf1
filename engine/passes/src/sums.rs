//! Adds first the pairs of terms that several long sums have in common, so that they share that work. Short sums stay
//! as they are written: compensated summation is made of those.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use crate::rewrite::{each_body, rewrite_block};
use crate::usage::use_counts;

/// The lengths of the sums that are regrouped. The pairs of a longer one would take too long to count.
const TERMS: std::ops::RangeInclusive<usize> = 4..=32;
/// Each round takes one pair out of each sum.
const ROUNDS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Node {
    Value(Value),
    /// A position among the pairs.
    Pair(usize),
}

/// Two nodes, and whether the second is subtracted.
type Pair = (Node, Node, bool);

#[derive(Clone, Copy)]
struct Term {
    node: Node,
    is_negative: bool,
    /// The result of the addition that takes the term in. Adding it no later than there keeps few values alive.
    link: Value,
}

/// `clean_up` is given the task if anything changed.
pub(crate) fn regroup(task: Program, clean_up: impl FnOnce(Program) -> Program) -> Program {
    let mut has_changed = false;
    let task = each_body(task, |b, body| {
        let mut sums = Vec::new();
        collect(b, &body, &use_counts(&body), &mut sums);
        let lengths: Vec<usize> = sums.iter().map(Vec::len).collect();
        let pairs = take_pairs(b, &mut sums);
        let mut due = FxHashMap::<Value, Vec<(usize, Term)>>::default();
        for (sum, terms) in sums.iter().enumerate().filter(|(sum, terms)| terms.len() < lengths[*sum]) {
            terms.iter().for_each(|&term| due.entry(term.link).or_default().push((sum, term)));
        }
        if due.is_empty() {
            return body;
        }
        has_changed = true;
        // Links keep their names, since a sum may be a term of another. Those that no longer serve are dead code.
        let mut totals: Vec<Option<Value>> = vec![None; sums.len()];
        rewrite_block(b, body, &mut |b, inst| {
            for &(sum, term) in due.get(inst.results.first()?)? {
                let value = emit(b, &pairs, term.node);
                let value = if term.is_negative { b.unary(UnOp::Neg, value) } else { value };
                let total = totals[sum].map_or(value, |total| b.add(total, value));
                (totals[sum], inst.op) = (Some(total), Op::Pure(Expr::Bitcast(b.ty(total), total)));
            }
            None
        })
    });
    if has_changed { clean_up(task) } else { task }
}

/// Finds the chains of additions, each within one block, whose partial sums have no other use.
fn collect(program: &Program, block: &Block, counts: &SecondaryMap<Value, u32>, sums: &mut Vec<Vec<Term>>) {
    let mut open = FxHashMap::<Value, Vec<Term>>::default();
    for inst in &block.insts {
        inst.op.blocks().iter().for_each(|inner| collect(program, inner, counts, sums));
        if let Op::Pure(Expr::Binary(op @ (BinOp::Add | BinOp::Sub), left, right)) = inst.op
            && matches!(program.ty(left), Ty::F32 | Ty::F64)
        {
            let (link, is_partial) = (inst.results[0], |value| counts[value] == 1 && open.contains_key(&value));
            let term = |value, is_negative| Term { node: Node::Value(value), is_negative, link };
            let is_swapped = op == BinOp::Add && !is_partial(left) && is_partial(right);
            let (start, added) = if is_swapped { (right, left) } else { (left, right) };
            let partial = is_partial(start).then(|| open.remove(&start)).flatten();
            let mut terms = partial.unwrap_or_else(|| vec![term(start, false)]);
            terms.push(term(added, op == BinOp::Sub));
            open.insert(link, terms);
        }
    }
    let ended = block.insts.iter().filter_map(|inst| open.remove(inst.results.first()?));
    sums.extend(ended.filter(|terms| TERMS.contains(&terms.len())));
}

/// The positions of each two terms, and their pair. Constants stay apart: they may be there to round what lies between.
fn pairs_in<'a>(program: &'a Program, terms: &'a [Term]) -> impl Iterator<Item = ([usize; 2], Pair)> + 'a {
    let is_constant = |node| matches!(node, Node::Value(value) if program.as_const(value).is_some());
    (0..terms.len()).flat_map(|later| (0..later).map(move |earlier| [earlier, later])).filter_map(move |positions| {
        let [a, b] = positions.map(|position| terms[position]);
        let pair = (a.node.min(b.node), a.node.max(b.node), a.is_negative != b.is_negative);
        (a.node != b.node && !(is_constant(a.node) && is_constant(b.node))).then_some((positions, pair))
    })
}

/// Replaces the most common pairs of terms by single ones, and returns those pairs.
fn take_pairs(program: &Program, sums: &mut [Vec<Term>]) -> Vec<Pair> {
    let (mut pairs, mut numbers) = (Vec::new(), FxHashMap::default());
    for _ in 0..ROUNDS {
        let mut counts = FxHashMap::<Pair, u32>::default();
        for (_, pair) in sums.iter().flat_map(|terms| pairs_in(program, terms)) {
            *counts.entry(pair).or_default() += 1;
        }
        for terms in &mut *sums {
            let shared = pairs_in(program, terms).filter(|(_, pair)| counts[pair] > 1);
            if let Some(([earlier, later], pair)) = shared.max_by_key(|&(_, pair)| (counts[&pair], pair)) {
                let number = *numbers.entry(pair).or_insert(pairs.len());
                pairs.extend((number == pairs.len()).then_some(pair));
                let is_negative = terms[if terms[earlier].node == pair.0 { earlier } else { later }].is_negative;
                terms[later] = Term { node: Node::Pair(number), is_negative, ..terms[later] };
                terms.remove(earlier);
            }
        }
    }
    pairs
}

/// Each sum emits its own copy of a pair, and the simplifier merges them.
fn emit(b: &mut Builder, pairs: &[Pair], node: Node) -> Value {
    match node {
        Node::Value(value) => value,
        Node::Pair(number) => {
            let (first, second, is_difference) = pairs[number];
            let [first, second] = [first, second].map(|node| emit(b, pairs, node));
            b.binary(if is_difference { BinOp::Sub } else { BinOp::Add }, first, second)
        }
    }
}
