//! Kernels for the rewrites of `fast_math`. They sum and multiply small whole numbers, so no grouping ever rounds, and
//! a few of their inputs are NaN or infinite.

use fastrand::Rng;
use fieldnote_ir::*;
use fieldnote_runtime::Layout;

use crate::Case;

const ROWS: u64 = 24;
const COLUMNS: u64 = 6;

pub fn polynomials(seed: u64) -> Case {
    let (mut b, mut rng) = (Builder::default(), Rng::with_seed(seed));
    let layout = Layout::field(Ty::F64, &[ROWS], &[COLUMNS], None);
    let [input, output] = [0, 1].map(|group| layout.declare(&mut b, group));
    let (zero, rows) = (b.int(Ty::I32, 0), b.int(Ty::I32, ROWS.into()));
    let range = b.range(zero, rows);
    let body = b.block(|b| {
        let cell =
            |b: &mut Builder, array, column: u64| Place::new(array, [range.index, b.int(Ty::I32, column.into())]);
        let cells: Vec<Place> = (0..COLUMNS).map(|column| cell(b, input, column)).collect();
        let mut values: Vec<Value> = cells.into_iter().map(|place| b.load(place)).collect();
        for _ in 0..3 {
            let terms: Vec<Value> = (0..COLUMNS).map(|_| term(b, &mut rng, &values)).collect();
            values = (0..COLUMNS).map(|_| sum(b, &mut rng, &terms)).collect();
        }
        for (column, value) in (0..COLUMNS).zip(values) {
            let place = cell(b, output, column);
            b.store(place, value);
        }
        Vec::new()
    });
    b.parallel(vec![range], body);
    let mut bytes = vec![0; layout.span().end as usize];
    for element in bytes.chunks_mut(8) {
        let special = [f64::NAN, f64::INFINITY].get(rng.usize(..24)).copied();
        Const::float(Ty::F64, special.unwrap_or(rng.i32(-2..=2).into())).write(element);
    }
    Case { program: b.finish(Vec::new()), arrays: vec![(layout, bytes); 2], params: Vec::new() }
}

fn term(b: &mut Builder, rng: &mut Rng, values: &[Value]) -> Value {
    let [x, y] = [(); 2].map(|()| values[rng.usize(..values.len())]);
    let number = b.float(Ty::F64, rng.i32(-2..=2).into());
    match rng.u8(..12) {
        0 => number,
        // This one hides a NaN.
        1 => b.min(x, number),
        2..=4 => b.mul(x, y),
        _ => x,
    }
}

fn sum(b: &mut Builder, rng: &mut Rng, terms: &[Value]) -> Value {
    let mut total = terms[rng.usize(..terms.len())];
    for &term in &terms[rng.usize(..terms.len())..] {
        let factor = b.float(Ty::F64, [0.0, 1.0, 1.0, -1.0, 2.0][rng.usize(..5)]);
        let product = b.mul(term, factor);
        total = b.binary(if rng.bool() { BinOp::Add } else { BinOp::Sub }, total, product);
    }
    total
}
