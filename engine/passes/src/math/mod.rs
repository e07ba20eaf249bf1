//! The maths functions as plain arithmetic with no branch, so that they vectorise and agree on every back end.

mod huge_angle;
mod real;
mod tables;

use std::cell::RefCell;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LOG2_E, PI};

use fieldnote_ir::{BinOp, Builder, CmpOp, Const, Expr, Program, Ty, UnOp, Value};
pub(crate) use real::Term;

/// What the expansions may rely on.
#[derive(Clone, Copy)]
pub(crate) struct Means {
    /// Whether `Fma` really rounds once. A shader's may be a multiplication and an addition.
    pub fused: bool,
    /// Whether the back end has `Sin`, `Cos` and `Tan` for huge arguments.
    pub library: bool,
}

/// Expands one operation, or returns `None` for one that back ends have.
pub(crate) fn expand(b: &mut Builder, expr: Expr, means: Means) -> Option<Value> {
    use UnOp::*;
    let ty = b.type_of(expr);
    let builder = RefCell::new(b);
    let term = |value| Term::new(&builder, value).cast(if ty == Ty::F16 { Ty::F32 } else { ty });
    let cosine_of_asin = |x: Term<'_, '_>| ((-x + 1.0) * (x + 1.0)).apply(Sqrt).value;
    let result = match expr {
        Expr::Unary(Round, x) => round(term(x)),
        Expr::Unary(op @ (Sin | Cos | Tan), x) => trigonometric(op, term(x), means),
        Expr::Unary(Asin, x) => atan2(term(x), term(cosine_of_asin(term(x)))),
        Expr::Unary(Acos, x) => atan2(term(cosine_of_asin(term(x))), term(x)),
        Expr::Unary(Tanh, x) => tanh(term(x)),
        Expr::Unary(Exp, x) => exp(term(x), None),
        Expr::Unary(Log, x) => log(term(x)),
        Expr::Binary(BinOp::Atan2, y, x) => atan2(term(y), term(x)),
        Expr::Binary(BinOp::Pow, x, y) => pow(term(x), term(y), means.fused),
        _ => return None,
    };
    Some(result.cast(ty).value)
}

const MANTISSA_BITS: [i64; 2] = [23, 52];
const EXPONENT_BIAS: [i64; 2] = [127, 1023];

fn round<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let below_half = x.like(x.by_width([0.5f32.next_down().into(), 0.5f64.next_down()]));
    (x + below_half.flip(x.bits())).apply(UnOp::Trunc)
}

/// The whole number nearest to `x * factor`, as a float and as an integer. Adding 1.5 * 2^mantissa pushes the fraction
/// out, and leaves the integer in the low bits.
fn nearest<'a, 'b>(x: Term<'a, 'b>, factor: f64) -> (Term<'a, 'b>, Term<'a, 'b>) {
    let shifter = x.like(1.5 * 2f64.powi(x.by_width(MANTISSA_BITS) as i32));
    let shifted = x.mul_add(factor, shifter);
    (shifted - shifter, shifted.bits() - shifter.bits())
}

fn power_of_two<'a, 'b>(exponent: Term<'a, 'b>, ty: Ty) -> Term<'a, 'b> {
    ((exponent + exponent.by_width(EXPONENT_BIAS)) << exponent.by_width(MANTISSA_BITS)).bitcast(ty)
}

/// Returns `t` and `n` such that e^(x + low) = (1 + t) * 2^n.
fn exp_parts<'a, 'b>(x: Term<'a, 'b>, low: Option<Term<'a, 'b>>) -> (Term<'a, 'b>, Term<'a, 'b>) {
    let (whole, exponent) = nearest(x, LOG2_E);
    let r = x.by_width(tables::LN_2_PARTS).iter().fold(x, |r, &part| whole.mul_add(-part, r));
    let r = low.map_or(r, |low| r + low);
    ((r * r).mul_add(r.polynomial(tables::EXP), r), exponent)
}

/// Beyond this, e^x is zero or infinite.
const EXP_LIMIT: [f64; 2] = [110.0, 750.0];

fn exp<'a, 'b>(x: Term<'a, 'b>, low: Option<Term<'a, 'b>>) -> Term<'a, 'b> {
    let limit = x.by_width(EXP_LIMIT);
    let (t, exponent) = exp_parts(x.clamp(-limit, limit), low);
    // In two steps, so that the result overflows or underflows and the exponent does not.
    let half = exponent >> 1;
    let first = power_of_two(half, x.ty());
    t.mul_add(first, first) * power_of_two(exponent - half, x.ty())
}

fn tanh<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let size = x.abs();
    let (t, exponent) = exp_parts(size.unless(size.gt(20.0), 20.0) * 2.0, None);
    let scale = power_of_two(exponent, x.ty());
    let grown = t.mul_add(scale, scale - 1.0);
    (grown / (grown + 2.0)).flip(x.bits())
}

/// Returns `f` and `e` such that x = (1 + f) * 2^e, with 1 + f between sqrt(1/2) and sqrt(2).
fn log_parts<'a, 'b>(x: Term<'a, 'b>) -> (Term<'a, 'b>, Term<'a, 'b>) {
    let (ty, mantissa) = (x.ty(), x.by_width(MANTISSA_BITS));
    let is_subnormal = x.lt(x.by_width([f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE]));
    let bits = x.unless(is_subnormal, x * 2f64.powi(64)).bits();
    let exponent = (bits - Const::float(ty, FRAC_1_SQRT_2).bits() as i64) >> mantissa;
    let e = exponent.cast(Ty::I32).cast(ty);
    ((bits - (exponent << mantissa)).bitcast(ty) - 1.0, e.unless(is_subnormal, e - 64.0))
}

/// Corrects a logarithm where `x` is not positive and finite.
fn log_limits<'a, 'b>(log: Term<'a, 'b>, x: Term<'a, 'b>) -> Term<'a, 'b> {
    let log = x.unless(x.lt(f64::INFINITY), log);
    log.unless(x.lt(0.0), f64::NAN).unless(x.eq(0.0), f64::NEG_INFINITY)
}

fn log<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let ((f, e), ln_2) = (log_parts(x), x.by_width(tables::LN_2_PARTS));
    // ln(1 + f) = 2 atanh(s), and 2 s = f - s f.
    let s = f / (f + 2.0);
    let z = s * s;
    let correction = s.mul_add(z.mul_add(z.polynomial(tables::LOG), -f), e * ln_2[1]);
    log_limits(e.mul_add(ln_2[0], f + correction), x)
}

/// The logarithm is carried in two floats, since the exponent magnifies its error.
fn pow<'a, 'b>(x: Term<'a, 'b>, y: Term<'a, 'b>, fused: bool) -> Term<'a, 'b> {
    let size = x.abs();
    let ((f, e), ln_2) = (log_parts(size), x.by_width(tables::LN_2_PARTS));
    let reciprocal = x.like(1.0) / (f + 2.0);
    let s = f * reciprocal;
    let s_low = (-s).cancel(f, s.mul_add(-2.0, f), fused) * reciprocal;
    let z = s * s;
    let tail = (s * z).mul_add(z.polynomial(tables::LOG), s_low.mul_add(z.mul_add(2.0, 2.0), e * ln_2[1]));
    let whole = e * ln_2[0];
    let sum = s.mul_add(2.0, whole);
    let tail = tail + s.mul_add(2.0, whole - sum);
    let high = sum + tail;
    let low = (sum - high) + tail;

    let product = y.mul_add(log_limits(high, size), -0.0);
    let product_low = y.mul_add(low, y.cancel(high, -product, fused));
    let result = exp(product, Some(x.like(0.0).unless(product.abs().lt(x.by_width(EXP_LIMIT)), product_low)));

    let is_fraction = |value: Term<'a, 'b>| value.apply(UnOp::Trunc).ne(value);
    let result = result.unless(size.eq(1.0) & y.eq(y), 1.0);
    let result = result.unless(is_fraction(y * 0.5) & is_fraction(y).apply(UnOp::Not), result.flip(x.bits()));
    let result = result.unless(x.lt(0.0) & size.lt(f64::INFINITY) & is_fraction(y), f64::NAN);
    result.unless(y.eq(0.0) | x.eq(1.0), 1.0)
}

/// Beyond this, the quick reduction of an angle runs out of bits.
const HUGE_ANGLE: [f64; 2] = [(1u64 << 17) as f64, (1u64 << 40) as f64];

/// Whether a condition looks like the one that chooses the exact reduction.
pub(crate) fn tests_for_huge_angle(program: &Program, cond: Expr) -> bool {
    let Expr::Compare(CmpOp::Lt, limit, _) = cond else { return false };
    program.as_const(limit).is_some_and(|it| it.ty().is_float() && HUGE_ANGLE.contains(&it.as_float()))
}

fn trigonometric<'a, 'b>(op: UnOp, x: Term<'a, 'b>, means: Means) -> Term<'a, 'b> {
    let (whole, quadrant) = nearest(x, FRAC_2_PI);
    let r = whole.cancel(-FRAC_PI_2, x, means.fused);
    let r = x.by_width(tables::HALF_PI_REST).iter().fold(r, |r, &part| whole.mul_add(-part, r));
    let is_huge = x.abs().gt(x.by_width(HUGE_ANGLE));
    let (r, quadrant) = if means.library { (r, quadrant) } else { huge_angle::reduce_if(is_huge, x, r, quadrant) };
    let z = r * r;
    let (sine, cosine) = ((r * z).mul_add(z.polynomial(tables::SIN), r), z.mul_add(z.polynomial(tables::COS), 1.0));
    let (is_odd, top) = ((quadrant & 1).ne(0), i64::from(x.ty().bits()) - 1);
    let (along, across) = (sine.unless(is_odd, cosine), cosine.unless(is_odd, sine));
    let near = match op {
        UnOp::Sin => along.flip(quadrant << (top - 1)),
        UnOp::Cos => across.flip((quadrant + 1) << (top - 1)),
        _ => (along / across).flip(quadrant << top),
    };
    if !means.library {
        return near;
    }
    x.emit(|b| b.when(is_huge.value, &[near.value], |b| vec![b.unary(op, x.value)])[0])
}

fn atan2<'a, 'b>(y: Term<'a, 'b>, x: Term<'a, 'b>) -> Term<'a, 'b> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    let t = rise.unless(is_steep, run) / run.unless(is_steep, rise);
    // Two zeros, and two infinities, have no quotient.
    let t = t.unless(rise.eq(run), x.like(1.0).unless(rise.eq(0.0), 0.0));
    let z = t * t;
    let angle = (t * z).mul_add(z.polynomial(tables::ATAN), t);
    let angle = angle.unless(is_steep, -angle + FRAC_PI_2);
    angle.unless(x.bits().lt(0), -angle + PI).flip(y.bits())
}
