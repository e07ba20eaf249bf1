//! Measures the maths functions against the C library's in `f64`, which is within one unit in the last place itself.

use std::sync::Arc;

use fastrand::Rng;
use fieldnote_ir::*;
use fieldnote_runtime::{Device, Layout, Options, Session};

use crate::Case;

const SAMPLES: usize = 20_000;
const SPECIAL: [f64; 13] =
    [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

#[derive(Clone, Copy, Debug)]
enum Function {
    Unary(UnOp),
    Binary(BinOp),
}

/// Each function with its greatest error, in units in the last place, in `f32` and in `f64`.
const BOUNDS: [(Function, [f64; 2]); 11] = [
    (Function::Unary(UnOp::Round), [0.0, 0.0]),
    (Function::Unary(UnOp::Exp), [1.5, 2.0]),
    (Function::Unary(UnOp::Log), [1.5, 2.0]),
    (Function::Unary(UnOp::Sin), [2.0, 2.0]),
    (Function::Unary(UnOp::Cos), [2.0, 2.0]),
    (Function::Unary(UnOp::Tan), [4.0, 4.0]),
    (Function::Unary(UnOp::Tanh), [4.0, 4.0]),
    (Function::Unary(UnOp::Asin), [4.0, 4.0]),
    (Function::Unary(UnOp::Acos), [4.0, 4.0]),
    (Function::Binary(BinOp::Atan2), [3.0, 3.0]),
    (Function::Binary(BinOp::Pow), [4.0, 20.0]),
];

/// Panics if a function passes its bound, or is wrong for a special argument.
pub fn check_maths(device: Arc<dyn Device>) {
    let session = Session::new(device, Options::default());
    let mut complaints = Vec::new();
    for (function, bounds) in BOUNDS {
        for (ty, bound) in [Ty::F32, Ty::F64].into_iter().zip(bounds) {
            let arguments = arguments(ty);
            let found = case(function, ty, &arguments).run(&session).expect("nothing faults").arrays.remove(1);
            let errors = arguments.iter().zip(found).map(|(&[x, y], found)| {
                let [x, y] = [x, y].map(|argument| argument.cast(Ty::F64));
                let exact = match function {
                    Function::Unary(op) => eval::unary(op, x),
                    Function::Binary(op) => eval::binary(op, x, y),
                };
                (error(found, exact.as_float()), x, y, found)
            });
            let (error, x, y, found) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are samples");
            if error > bound {
                complaints.push(format!("{function:?} of {x}, {y} gives {found:?}, which is {error:.2} units off"));
            }
        }
    }
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}

/// In units in the last place. A device may flush denormal results to zero.
fn error(found: Const, exact: f64) -> f64 {
    let (value, rounded) = (found.as_float(), Const::float(found.ty(), exact).as_float());
    let (epsilon, smallest) = if found.ty() == Ty::F32 {
        (f32::EPSILON.into(), f32::MIN_POSITIVE.into())
    } else {
        (f64::EPSILON, f64::MIN_POSITIVE)
    };
    if value == rounded || (value.is_nan() && exact.is_nan()) || (exact.abs() <= smallest && value.abs() <= smallest) {
        return 0.0;
    }
    let error = (value - exact).abs() / exact.abs().log2().floor().exp2() / epsilon;
    if error.is_nan() { f64::INFINITY } else { error }
}

fn arguments(ty: Ty) -> Vec<[Const; 2]> {
    let mut rng = Rng::with_seed(1);
    let widest = if ty == Ty::F32 { 120.0 } else { 1000.0 };
    let mut number = || {
        let unit = 2.0 * rng.f64() - 1.0;
        match rng.u8(..6) {
            0 => unit,
            1 => (unit * 20.0).round(),
            2 => unit * 10.0,
            3 => unit * widest,
            4 => unit * 1e6,
            _ => unit.signum() * ((2.0 * rng.f64() - 1.0) * widest).exp2(),
        }
    };
    let special = SPECIAL.iter().flat_map(|&x| SPECIAL.map(|y| [x, y]));
    special.chain((0..SAMPLES).map(|_| [number(), number()])).map(|pair| pair.map(|it| Const::float(ty, it))).collect()
}

fn case(function: Function, ty: Ty, arguments: &[[Const; 2]]) -> Case {
    let (mut b, count) = (Builder::default(), arguments.len() as u64);
    let layouts = [Layout::contiguous(ty, &[count, 2]), Layout::contiguous(ty, &[count])];
    let [input, output] = [0, 1].map(|position| layouts[position].declare(&mut b, position as u32));
    let [zero, one, end] = [0, 1, count.into()].map(|constant| b.int(Ty::I32, constant));
    let range = b.range(zero, end);
    let body = b.block(|b| {
        let [x, y] = [zero, one].map(|column| b.load(Place::new(input, [range.index, column])));
        let value = match function {
            Function::Unary(op) => b.unary(op, x),
            Function::Binary(op) => b.binary(op, x, y),
        };
        b.store(Place::new(output, [range.index]), value);
        Vec::new()
    });
    b.parallel(vec![range], body);
    let mut arrays = layouts.map(|layout| (layout.clone(), vec![0; layout.span().end as usize]));
    arguments
        .as_flattened()
        .iter()
        .zip(arrays[0].1.chunks_mut(ty.bytes()))
        .for_each(|(argument, bytes)| argument.write(bytes));
    Case { program: b.finish(Vec::new()), arrays: arrays.into(), params: Vec::new() }
}
