//! Reduces an angle of any size by multiplying its mantissa with just those bits of 2 / pi that matter at its exponent
//! (the method of Payne and Hanek).

use std::f64::consts::FRAC_PI_2;

use fieldnote_ir::Ty;

use super::{EXPONENT_BIAS, MANTISSA_BITS, Term};

/// The bits of 2 / pi after the point, led by 16 zeros.
const TWO_OVER_PI: [u32; 38] = [
    0x0000A2F9, 0x836E4E44, 0x1529FC27, 0x57D1F534, 0xDDC0DB62, 0x95993C43, 0x9041FE51, 0x63ABDEBB, 0xC561B724,
    0x6E3A424D, 0xD2E00649, 0x2EEA09D1, 0x921CFE1D, 0xEB1CB129, 0xA73EE882, 0x35F52EBB, 0x4484E99C, 0x7026B45F,
    0x7E413991, 0xD6398353, 0x39F49C84, 0x5F8BBDF9, 0x283B1FF8, 0x97FFDE05, 0x980FEF2F, 0x118B5A0A, 0x6D1F6D36,
    0x7ECF27CB, 0x09B74F46, 0x3F669E5F, 0xEA2D7527, 0xBAC7EBE5, 0xF17B3D07, 0x39F78A52, 0x92EA6BFB, 0x5FB11F8D,
    0x5D085603, 0x3046FC7B,
];

/// Gives `r` and `quadrant` as they are, or where `is_huge` holds those with x = quadrant * pi / 2 + r, modulo 2 pi.
pub(super) fn reduce_if<'a, 'b>(
    is_huge: Term<'a, 'b>,
    x: Term<'a, 'b>,
    r: Term<'a, 'b>,
    quadrant: Term<'a, 'b>,
) -> (Term<'a, 'b>, Term<'a, 'b>) {
    x.emit(|b| {
        b.open();
        x.value
    });
    let exact = reduce(x);
    let mut results = [r.value, quadrant.value];
    x.emit(|b| {
        let then = b.close(vec![exact.0.value, exact.1.value]);
        let otherwise = b.block(|_| results.to_vec());
        results.copy_from_slice(&b.branch(is_huge.value, then, otherwise));
        x.value
    });
    (x.emit(|_| results[0]), x.emit(|_| results[1]))
}

fn reduce<'a, 'b>(x: Term<'a, 'b>) -> (Term<'a, 'b>, Term<'a, 'b>) {
    let (ty, point) = (x.ty(), x.by_width(MANTISSA_BITS));
    let (limbs, stages) = x.by_width([(3, 2), (6, 5)]);
    let bits = x.abs().bitcast(ty.unsigned());
    let mantissa = (bits & ((1i64 << point) - 1)) | (1i64 << point);
    // Earlier bits of the table would only add whole turns.
    let first = (bits >> point).cast(Ty::U32) + (14 - x.by_width(EXPONENT_BIAS) - point);

    let mut words: Vec<Term> =
        TWO_OVER_PI[..limbs + (1 << stages)].iter().map(|&it| first.like(i64::from(it))).collect();
    for stage in (0..stages).rev() {
        let skips = (first & (32i64 << stage)).ne(0);
        words = words.iter().zip(&words[1 << stage..]).map(|(near, &far)| near.unless(skips, far)).collect();
    }
    let shift = first & 31;
    let window: Vec<Term> =
        words.windows(2).map(|pair| (pair[0] << shift) | ((pair[1] >> 1) >> (shift ^ 31))).collect();

    // The product in quarter turns, most significant limb first. Whole turns overflow.
    let mut product = vec![first.like(0); limbs];
    for place in 0..ty.bytes() / 4 {
        let factor = (mantissa >> (32 * place as i64)).cast(Ty::U32).cast(Ty::U64);
        let mut carry = factor.like(0);
        for limb in (place..limbs).rev() {
            let sum = window[limb].cast(Ty::U64) * factor + product[limb - place].cast(Ty::U64) + carry;
            (product[limb - place], carry) = (sum.cast(Ty::U32), sum >> 32);
        }
    }
    // Past half a quadrant, the angle counts back from the next.
    let past_half = ((product[0] << 2).cast(Ty::I32) >> 31).cast(Ty::U32);
    let quadrant = ((product[0] >> 30) - past_half).cast(ty.signed());
    let mut fraction: Vec<Term> = product[..x.by_width([2, 4])].iter().map(|&limb| limb ^ past_half).collect();
    fraction[0] = fraction[0] & 0x3FFF_FFFF;
    // An infinite angle has no sine.
    let size = fraction.iter().rev().fold(x * 0.0, |sum, limb| sum.mul_add(0.5f64.powi(32), limb.cast(ty)));
    let r = (size * (FRAC_PI_2 * 0.5f64.powi(30))).flip(past_half.cast(Ty::I32).cast(ty.signed()) ^ x.bits());
    (r, quadrant.unless(x.lt(0.0), -quadrant))
}
