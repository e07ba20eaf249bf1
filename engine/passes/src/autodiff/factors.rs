//! The derivative of `A = U S Vᵀ`, for `ti.svd` and `ti.sym_eig`, in place of that of the code that finds the factors.
//!
//! Where two values coincide the vectors have no derivative, though `U f(S) Vᵀ` has one, and it depends on the slope of
//! `f`. So a kernel that uses the vectors is differentiated at a nearby matrix whose values lie just apart.

use fieldnote_ir::*;
use rustc_hash::FxHashMap;

use super::activity::Activity;
use super::zero;
use crate::dead_code::live_values;
use crate::rewrite;

/// Marks a factorisation. Its site has one copy of each entry of `A`, `U` and `V`, by rows, and then of each value,
/// from the greatest down. The kernel goes on with the copies.
#[derive(Clone, Copy)]
pub struct Factors {
    pub size: usize,
    /// If so, `U` is `V`, and the values are ordered with their signs.
    pub is_symmetric: bool,
}

type Matrix = Vec<Vec<Value>>;

/// Where vectors go to a field, whatever reads them there would not see the values moved apart. So that faults, at the
/// mark's site, if any had to move.
pub(super) fn differentiate(program: Program, marks: &[(Site, Factors)], activity: &Activity) -> Program {
    let (is_live, marks) = (live_values(&program, &program.body), FxHashMap::from_iter(marks.iter().copied()));
    let (mut stored, mut pending) = (EntitySet::new(), Vec::new());
    program.body.walk(&mut |inst| match &inst.op {
        Op::Store(place, value) if !program.is_local(place.array) && activity.arrays.contains(place.array) => {
            stored.insert(*value);
        }
        _ => {}
    });
    rewrite(program, |b, inst| {
        let (&Factors { size, is_symmetric }, Op::Pure(Expr::Bitcast(_, value))) = (marks.get(&inst.site)?, &inst.op)
        else {
            return None;
        };
        pending.push((inst.results[0], *value));
        let area = size * size;
        if pending.len() == 3 * area + size {
            let (copies, mut values): (Vec<Value>, Vec<Value>) = pending.drain(..).unzip();
            if values[..area].iter().any(|&entry| activity.values.contains(entry)) {
                let vectors = &copies[area..3 * area];
                let (given, mut spectrum) = (values.clone(), constants(b, &values[3 * area..]));
                if vectors.iter().any(|&entry| is_live(entry)) {
                    let were_apart = separate(b, &mut spectrum, is_symmetric);
                    if vectors.iter().any(|&entry| stored.contains(entry)) {
                        b.check(were_apart, Cause::Assertion, []);
                    }
                }
                values.truncate(area);
                values.extend(follow(b, &given[..3 * area], &spectrum, is_symmetric));
            }
            copies.into_iter().zip(values).for_each(|(copy, value)| b.define(copy, value));
        }
        Some(inst.results.clone())
    })
}

/// The same numbers, with no derivative.
fn constants(b: &mut Builder, values: &[Value]) -> Vec<Value> {
    let constant = |&value: &Value| {
        let bits = b.bitcast(b.ty(value).signed(), value);
        b.bitcast(b.ty(value), bits)
    };
    values.iter().map(constant).collect()
}

/// Raises each value until it stands clear of the next, and gives whether all did already. The gap balances the error
/// of moving against that of dividing rounded differences by it.
fn separate(b: &mut Builder, values: &mut [Value], is_signed: bool) -> Value {
    let ty = b.ty(values[0]);
    let epsilon = if ty == Ty::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let [nothing, one, share] = [0.0, 1.0, epsilon.sqrt()].map(|number| b.float(ty, number));
    let [first, last] = [values[0], values[values.len() - 1]].map(|value| b.unary(UnOp::Abs, value));
    let norm = b.max(first, last);
    let is_zero = b.eq(norm, nothing);
    let scale = b.select(is_zero, one, norm);
    let (gap, mut has_moved) = (b.mul(scale, share), b.bool(false));
    for at in (1..values.len()).rev() {
        let next = if is_signed { values[at] } else { b.unary(UnOp::Abs, values[at]) };
        let least = b.add(next, gap);
        let is_close = b.lt(values[at - 1], least);
        values[at - 1] = b.select(is_close, least, values[at - 1]);
        has_moved = b.or(has_moved, is_close);
    }
    b.not(has_moved)
}

/// `U`, `V` and the values, each plus its first-order response to a change in `A` whose value is zero.
fn follow(b: &mut Builder, entries: &[Value], values: &[Value], is_symmetric: bool) -> Vec<Value> {
    let (size, ty, fixed) = (values.len(), b.ty(values[0]), constants(b, entries));
    let [u, v] = [1, 2].map(|at| build(size, |i, j| fixed[(at * size + i) * size + j]));
    let change = build(size, |i, j| b.sub(entries[i * size + j], fixed[i * size + j]));
    let along = product(b, &change, &v);
    let p = product(b, &build(size, |i, j| u[j][i]), &along);
    // The part of a turn that both bases share, and the part in which they are opposed.
    let mut part = |of_entries: BinOp, of_values: BinOp| {
        build(size, |i, j| {
            if i == j || (is_symmetric && of_values == BinOp::Add) {
                return zero(b, ty);
            }
            let (half, distance) = (b.float(ty, 0.5), b.binary(of_values, values[j], values[i]));
            let (factor, pair) = (b.div(half, distance), b.binary(of_entries, p[i][j], p[j][i]));
            b.mul(pair, factor)
        })
    };
    let (shared, opposed) = (part(BinOp::Add, BinOp::Sub), part(BinOp::Sub, BinOp::Add));
    let mut results = Vec::new();
    for (basis, sign) in [(u, BinOp::Add), (v, BinOp::Sub)] {
        let turn = build(size, |i, j| b.binary(sign, shared[i][j], opposed[i][j]));
        let shift = product(b, &basis, &turn);
        results.extend(build(size, |i, j| b.add(basis[i][j], shift[i][j])).concat());
    }
    results.extend((0..size).map(|at| b.add(values[at], p[at][at])));
    results
}

fn build(size: usize, mut entry: impl FnMut(usize, usize) -> Value) -> Matrix {
    (0..size).map(|i| (0..size).map(|j| entry(i, j)).collect()).collect()
}

fn product(b: &mut Builder, left: &Matrix, right: &Matrix) -> Matrix {
    build(left.len(), |i, j| {
        let terms = Vec::from_iter((0..left.len()).map(|k| b.mul(left[i][k], right[k][j])));
        terms.into_iter().reduce(|sum, term| b.add(sum, term)).expect("a matrix has entries")
    })
}
