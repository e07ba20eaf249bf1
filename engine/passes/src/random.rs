//! Lowers random numbers to a counter-based generator. Each iteration of a parallel loop has a stream of its own, made
//! from its indices and the launch's key, so the numbers do not depend on lanes, threads or the back end.

use fieldnote_ir::*;

use crate::rewrite::{each_body, rewrite_block};

/// 2^32 divided by the golden ratio, which is odd: adding it visits every counter once.
const STEP: i128 = 0x9E37_79B9;

pub(crate) fn lower(task: Program) -> Program {
    let mut b = Builder::resume(task);
    let key = b.param(Ty::U64);
    if !b.bodies().any(|body| body.any(|op| matches!(op, Op::Random(_)))) {
        return b.into_program();
    }
    // A function takes the stream as two more arguments, and returns the counter.
    let mut streams = vec![None];
    for function in b.functions.keys() {
        let stream = [b.fresh(Ty::U32), b.fresh(Ty::U32)];
        b.functions[function].params.extend(stream);
        b.functions[function].results.push(Ty::U32);
        streams.push(Some(stream));
    }
    let mut streams = streams.into_iter();
    each_body(b.into_program(), |b, mut body| {
        if let Some(stream) = streams.next().flatten() {
            return with_stream(b, body, stream, true);
        }
        let parallel =
            body.insts.iter_mut().find_map(|inst| if let Op::Parallel(it) = &mut inst.op { Some(it) } else { None });
        let (indices, block) = match parallel {
            Some(parallel) => (parallel.ranges.iter().map(|range| range.index).collect(), &mut parallel.body),
            None => (Vec::new(), &mut body),
        };
        *block = b.block(|b| {
            let stream = seed(b, key, &indices);
            let lowered = with_stream(b, std::mem::take(block), stream, false);
            b.splice(lowered)
        });
        body
    })
}

/// Multiplies, and folds the high bits down. It is a bijection.
fn stir(b: &mut Builder, x: Value, factor: i128, shift: i128) -> Value {
    let product = b.with_int(BinOp::Mul, x, factor);
    let high = b.with_int(BinOp::Shr, product, shift);
    b.xor(product, high)
}

fn halves(b: &mut Builder, value: Value) -> [Value; 2] {
    let high = b.with_int(BinOp::Shr, value, 32);
    [value, high].map(|half| b.cast(Ty::U32, half))
}

/// The first counter and the salt of one iteration's stream.
fn seed(b: &mut Builder, key: Value, indices: &[Value]) -> [Value; 2] {
    let [mut counter, mut salt] = halves(b, key);
    for &index in indices {
        let words = if b.ty(index).bits() == 64 { halves(b, index).to_vec() } else { vec![b.cast(Ty::U32, index)] };
        for word in words {
            let mixed = b.xor(counter, word);
            let mixed = stir(b, mixed, 0x85EB_CA6B, 15);
            counter = b.add(salt, mixed);
            counter = stir(b, counter, 0xC2B2_AE35, 16);
            salt = b.add(salt, mixed);
        }
    }
    [counter, salt]
}

fn with_stream(b: &mut Builder, block: Block, [first, salt]: [Value; 2], yields_counter: bool) -> Block {
    b.block(|b| {
        let counter = Place::scalar(b.local(Ty::U32, &[]));
        b.store(counter.clone(), first);
        let lowered = rewrite_block(b, block, &mut |b, inst| match &inst.op {
            Op::Random(ty) => Some([draw(b, *ty, &counter, salt)].into_iter().collect()),
            Op::Call(function, args) => {
                let stream = [b.load(counter.clone()), salt];
                let mut results = b.call(*function, args.iter().copied().chain(stream));
                b.store(counter.clone(), results.pop()?);
                Some(results)
            }
            _ => None,
        });
        let mut yields = b.splice(lowered);
        yields.extend(yields_counter.then(|| b.load(counter)));
        yields
    })
}

fn word(b: &mut Builder, counter: &Place, salt: Value) -> Value {
    let old = b.load(counter.clone());
    let count = b.with_int(BinOp::Add, old, STEP);
    b.store(counter.clone(), count);
    let high = b.with_int(BinOp::Shr, count, 16);
    let x = b.xor(count, high);
    let x = stir(b, x, 0x85EB_CA6B, 13);
    let x = b.xor(x, salt);
    let x = stir(b, x, 0xC2B2_AE35, 16);
    stir(b, x, STEP, 15)
}

fn draw(b: &mut Builder, ty: Ty, counter: &Place, salt: Value) -> Value {
    let mut bits = word(b, counter, salt);
    if ty.bits() == 64 {
        let [low, high] = [bits, word(b, counter, salt)].map(|half| b.cast(Ty::U64, half));
        let high = b.with_int(BinOp::Shl, high, 32);
        bits = b.or(high, low);
    }
    let kept = match ty {
        Ty::F16 => 11,
        Ty::F32 => 24,
        Ty::F64 => 53,
        _ => ty.bits(),
    };
    let bits = b.with_int(BinOp::Shr, bits, (b.ty(bits).bits() - kept).into());
    if ty.is_int() {
        return b.cast(ty, bits);
    }
    // Processors convert signed integers faster, and these fit.
    let whole = b.cast(b.ty(bits).signed(), bits);
    let (whole, scale) = (b.cast(ty, whole), b.float(ty, 0.5f64.powi(kept as i32)));
    b.mul(whole, scale)
}
