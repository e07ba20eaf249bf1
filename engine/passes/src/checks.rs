//! Adds the checks that keep a kernel from harming the session: on indices, integer divisors and integer exponents.
//! Most are removed again by the range analysis.

use fieldnote_ir::*;

use crate::pipeline::MAX_FRAME_BYTES;
use crate::{MAX_LOCAL_BYTES, Options, Refusal, rewrite};

pub(crate) fn insert(program: Program, options: &Options) -> Result<Program, Refusal> {
    let mut refusal = None;
    for function in program.functions.values() {
        let mut frame = 0;
        function.body.walk(&mut |inst| {
            frame += if let Op::Declare(array) = inst.op { bytes(&program, array) } else { 0 };
            refusal = refusal.or((frame > MAX_FRAME_BYTES).then_some(Refusal::FrameTooLarge(inst.site)));
        });
    }
    let program = rewrite(program, |b, inst| {
        match inst.op {
            Op::Declare(array) => {
                refusal = refusal.or((bytes(b, array) > MAX_LOCAL_BYTES).then_some(Refusal::LocalTooLarge(inst.site)));
            }
            Op::Pure(Expr::Binary(op, _, right)) if b.ty(right).is_int() && (op.is_division() || op == BinOp::Pow) => {
                let zero = b.int(b.ty(right), 0);
                let (cond, cause) = match op {
                    BinOp::Pow => (b.le(zero, right), Cause::NegativeExponent),
                    _ => (b.ne(right, zero), Cause::DivisionByZero),
                };
                b.check(cond, cause, []);
            }
            _ => return guard_access(b, inst, options),
        }
        None
    });
    refusal.map_or(Ok(program), Err)
}

fn bytes(program: &Program, array: ArrayId) -> u64 {
    program.element_count(array).unwrap_or(0).saturating_mul(program.arrays[array].ty.bytes() as u64)
}

/// Whether each index of a place lies within its axis.
pub(crate) fn in_range(b: &mut Builder, place: &Place) -> Value {
    let mut inside = None;
    for (axis, &index) in place.indices.iter().enumerate() {
        let extent = b.arrays[place.array].axes[axis].extent;
        // A u64 too large for i64 turns negative, and so fails too.
        let wide = if b.ty(index).limits().1 <= b.ty(extent).limits().1 { b.ty(extent) } else { Ty::I64 };
        let (zero, position, limit) = (b.int(wide, 0), b.cast(wide, index), b.cast(wide, extent));
        for cond in [b.le(zero, position), b.lt(position, limit)] {
            if b.as_int(cond) != Some(1) {
                inside = Some(inside.map_or(cond, |so_far| b.and(so_far, cond)));
            }
        }
    }
    inside.unwrap_or_else(|| b.bool(true))
}

/// Loads an element, or gives zero if it does not exist. Also returns whether it does.
pub(crate) fn load_if_present(b: &mut Builder, place: &Place) -> (Value, Value) {
    let (exists, zero) = (in_range(b, place), b.int(b.arrays[place.array].ty, 0));
    (b.when(exists, &[zero], |b| vec![b.load(place.clone())])[0], exists)
}

fn guard_access(b: &mut Builder, inst: &mut Inst, options: &Options) -> Option<Values> {
    let place = inst.op.place_mut().filter(|place| !place.indices.is_empty())?;
    let (given, inside) = (place.indices.clone(), in_range(b, place));
    let extents: Values = b.arrays[place.array].axes.iter().map(|axis| axis.extent).collect();
    // From here on, an index has the type of its axis.
    place.indices.iter_mut().zip(&extents).for_each(|(index, &extent)| *index = b.cast(b.ty(extent), *index));
    if b.as_int(inside) == Some(1) {
        return None;
    }
    if options.check_bounds {
        b.check(inside, Cause::Bounds, given.into_iter().chain(extents));
        return None;
    }
    let types: Vec<Ty> = inst.results.iter().map(|&result| b.ty(result)).collect();
    let zeros: Vec<Value> = types.iter().map(|&ty| b.int(ty, 0)).collect();
    Some(b.when(inside, &zeros, |b| b.emit(inst.op.clone(), types).to_vec()))
}
