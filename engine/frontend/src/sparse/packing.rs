//! Quantised numbers, as bits of a word that they share with other fields and cells.

use fieldnote_ir::BinOp::*;
use fieldnote_ir::*;
use pyo3::FromPyObject;

use super::shape::Part;
use super::walk::*;

/// Some bits of a cell.
#[derive(Clone, Copy, PartialEq, FromPyObject)]
pub struct Bits {
    pub offset: u32,
    pub count: u32,
    pub signed: bool,
}

/// An integer, a fixed-point number if it has a scale, or a float if it has an exponent.
#[derive(FromPyObject)]
pub struct Format {
    pub digits: Bits,
    pub scale: Option<f64>,
    pub exponent: Option<Bits>,
    /// The digits of all floats that share the exponent. They have no hidden leading one.
    pub sharers: Vec<Bits>,
}

/// A cell of a packed part.
pub struct Word {
    place: Place,
    shift: Value,
    cell_bits: u32,
}

const MANTISSA: u32 = f32::MANTISSA_DIGITS - 1;
const BIAS: i128 = 127;

fn ones(count: u32) -> i128 {
    (1 << count) - 1
}

impl Bits {
    /// Signed integers are extended, and all others come as they are.
    fn get(self, b: &mut Builder, cell: Value, extend: bool) -> Value {
        let ty = b.ty(cell);
        let top = b.with_int(Shl, cell, (ty.bits() - self.offset - self.count).into());
        let top = if extend && self.signed { b.bitcast(ty.signed(), top) } else { top };
        b.with_int(Shr, top, (ty.bits() - self.count).into())
    }

    fn put(self, b: &mut Builder, cell: Value, value: Value) -> Value {
        let value = b.cast(b.ty(cell), value);
        let value = b.with_int(And, value, ones(self.count));
        let (value, kept) = (b.with_int(Shl, value, self.offset.into()), b.with_int(And, cell, !self.mask()));
        b.or(kept, value)
    }

    fn mask(self) -> i128 {
        ones(self.count) << self.offset
    }

    /// How many of a float's digits are not its sign.
    fn magnitude(self) -> u32 {
        self.count - u32::from(self.signed)
    }

    fn get_int(self, b: &mut Builder, cell: Value) -> Value {
        let bits = self.get(b, cell, false);
        b.cast(Ty::I32, bits)
    }

    /// A float with this magnitude, and the sign that its digits have.
    fn with_sign(self, b: &mut Builder, digits: Value, magnitude: Value) -> Value {
        let (sign, negated) = (b.with_int(Shr, digits, self.magnitude().into()), b.unary(UnOp::Neg, magnitude));
        let is_negative = is_nonzero(b, sign);
        b.select(is_negative, negated, magnitude)
    }

    /// Splits a float into its magnitude and its sign, as a digit. With no sign, a negative number becomes zero.
    fn split_sign(self, b: &mut Builder, value: Value) -> (Value, Value) {
        let (zero, magnitude) = (b.float(Ty::F32, 0.0), b.unary(UnOp::Abs, value));
        let is_negative = b.lt(value, zero);
        let sign = b.cast(Ty::I32, is_negative);
        match self.signed {
            true => (magnitude, b.with_int(Shl, sign, self.magnitude().into())),
            false => (b.select(is_negative, zero, magnitude), int(b, 0)),
        }
    }

    /// What turns a stored exponent into one of `f32`.
    fn rebias(self) -> i128 {
        BIAS - ones(self.count - 1)
    }

    /// Two to the power of a stored exponent.
    fn power(self, b: &mut Builder, stored: Value) -> Value {
        let exponent = b.with_int(Add, stored, self.rebias());
        let bits = b.with_int(Shl, exponent, MANTISSA.into());
        b.bitcast(Ty::F32, bits)
    }
}

impl Format {
    fn decode(&self, b: &mut Builder, cell: Value, ty: Ty) -> Value {
        let value = match self.exponent {
            Some(exponent) => self.decode_float(b, cell, self.digits, exponent),
            None => self.digits.get(b, cell, true),
        };
        let value = b.cast(ty, value);
        self.scale.map_or(value, |scale| {
            let scale = b.float(ty, scale);
            b.mul(value, scale)
        })
    }

    fn decode_float(&self, b: &mut Builder, cell: Value, own: Bits, exponent: Bits) -> Value {
        let (digits, stored, count) = (own.get_int(b, cell), exponent.get_int(b, cell), own.magnitude());
        let (fraction, power) = (b.with_int(And, digits, ones(count)), exponent.power(b, stored));
        let magnitude = if self.sharers.is_empty() {
            let (high, low) = (b.bitcast(Ty::I32, power), b.with_int(Shl, fraction, (MANTISSA - count).into()));
            let (bits, exists, zero) = (b.or(high, low), is_nonzero(b, stored), int(b, 0));
            let bits = b.select(exists, bits, zero);
            b.bitcast(Ty::F32, bits)
        } else {
            let (whole, step) = (b.cast(Ty::F32, fraction), b.float(Ty::F32, 0.5f64.powi(count as i32 - 1)));
            let scaled = b.mul(whole, step);
            b.mul(scaled, power)
        };
        own.with_sign(b, digits, magnitude)
    }

    /// The cell with this field's value replaced. Integers wrap; the others round to the nearest and saturate.
    fn encode(&self, b: &mut Builder, cell: Value, value: Value) -> Value {
        match (self.exponent, self.scale) {
            (Some(exponent), _) => {
                let value = b.cast(Ty::F32, value);
                match self.sharers.is_empty() {
                    true => self.encode_float(b, cell, value, exponent),
                    false => self.encode_shared(b, cell, value, exponent),
                }
            }
            (None, Some(scale)) => {
                let ty = b.ty(value).max(Ty::F32);
                let (value, inverse) = (b.cast(ty, value), b.float(ty, 1.0 / scale));
                let steps = b.mul(value, inverse);
                let (steps, count) = (b.unary(UnOp::Round, steps), self.digits.magnitude());
                // The greatest value is rounded down to one that the float type has.
                let precision = if ty == Ty::F32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
                let steps = b.with_int(Min, steps, ones(count) - ones(count.saturating_sub(precision)));
                let steps = b.with_int(Max, steps, if self.digits.signed { -1 << count } else { 0 });
                let whole = b.cast(if self.digits.signed { b.ty(cell).signed() } else { b.ty(cell) }, steps);
                self.digits.put(b, cell, whole)
            }
            (None, None) => self.digits.put(b, cell, value),
        }
    }

    fn encode_float(&self, b: &mut Builder, cell: Value, value: Value, exponent: Bits) -> Value {
        let ((magnitude, sign), count) = (self.digits.split_sign(b, value), self.digits.magnitude());
        // With the exponent above the fraction, a carry from rounding goes where it should.
        let (bits, dropped) = (b.bitcast(Ty::U32, magnitude), MANTISSA - count);
        let rounded = b.with_int(Add, bits, (1 << dropped) / 2);
        let kept = b.with_int(Shr, rounded, dropped.into());
        let kept = b.cast(Ty::I32, kept);
        let rebased = b.with_int(Sub, kept, exponent.rebias() << count);
        let (both, least, zero) =
            (b.with_int(Min, rebased, ones(exponent.count + count)), int(b, 1 << count), int(b, 0));
        let is_tiny = b.lt(both, least);
        let both = b.select(is_tiny, zero, both);
        let (stored, fraction) = (b.with_int(Shr, both, count.into()), b.with_int(And, both, ones(count)));
        let (cell, digits) = (exponent.put(b, cell, stored), b.or(sign, fraction));
        self.digits.put(b, cell, digits)
    }

    fn encode_shared(&self, b: &mut Builder, cell: Value, value: Value, exponent: Bits) -> Value {
        let split = |&own: &Bits| {
            let value = if own == self.digits { value } else { self.decode_float(b, cell, own, exponent) };
            own.split_sign(b, value)
        };
        let values: Vec<(Value, Value)> = self.sharers.iter().map(split).collect();
        let largest = values[1..].iter().fold(values[0].0, |largest, value| b.max(largest, value.0));
        let bits = b.bitcast(Ty::I32, largest);
        let biased = b.with_int(Shr, bits, MANTISSA.into());
        let stored = b.with_int(Sub, biased, exponent.rebias());
        let stored = b.with_int(Min, stored, ones(exponent.count).min(2 * BIAS));
        let (stored, zero) = (b.with_int(Max, stored, 0), int(b, 0));
        let (power, exists) = (exponent.power(b, stored), is_nonzero(b, stored));
        self.sharers.iter().zip(values).fold(exponent.put(b, cell, stored), |cell, (own, (magnitude, sign))| {
            let scaled = b.div(magnitude, power);
            let steps = b.with_int(Mul, scaled, 1 << (own.magnitude() - 1));
            let steps = b.unary(UnOp::Round, steps);
            let steps = b.with_int(Min, steps, ones(own.magnitude()));
            let whole = b.cast(Ty::I32, steps);
            let digits = b.or(whole, sign);
            let digits = b.select(exists, digits, zero);
            own.put(b, cell, digits)
        })
    }
}

impl View {
    pub fn word(&self, b: &mut Builder, part: usize, slot: Value, cell: Value) -> Word {
        let Part { ty, cell_bits: Some(cell_bits), .. } = self.shape.parts[part] else { unreachable!("it is packed") };
        let cells = u64::from(ty.bits() / cell_bits);
        let (indices, within) = ([slot, int(b, 0), quotient(b, cell, cells)], remainder(b, cell, cells));
        let shift = b.with_int(Mul, within, cell_bits.into());
        Word { place: self.place(b, part, indices), shift: b.cast(ty, shift), cell_bits }
    }
}

impl Word {
    /// The cell's bits under a mask, in their place in the word.
    fn mask(&self, b: &mut Builder, bits: i128) -> Value {
        let bits = b.int(b.ty(self.shift), bits);
        b.shl(bits, self.shift)
    }

    pub fn clear(&self, b: &mut Builder) {
        let mask = self.mask(b, ones(self.cell_bits));
        let others = b.not(mask);
        b.atomic(And, self.place.clone(), others);
    }

    pub fn load(&self, b: &mut Builder, format: &Format, ty: Ty) -> Value {
        let word = b.load(self.place.clone());
        let cell = b.shr(word, self.shift);
        format.decode(b, cell, ty)
    }

    pub fn store(&self, b: &mut Builder, format: &Format, value: Value) {
        if !format.sharers.is_empty() {
            self.update(b, format, b.ty(value), |_, _| value);
            return;
        }
        // Clearing some bits and setting others never has to try again, however many threads share the word.
        let (blank, word) = (b.int(b.ty(self.shift), 0), b.load(self.place.clone()));
        let cell = format.encode(b, blank, value);
        let new = b.shl(cell, self.shift);
        let mask = self.mask(b, format.digits.mask() | format.exponent.map_or(0, Bits::mask));
        let old = b.and(word, mask);
        let differs = b.ne(old, new);
        only_if(b, differs, |b| {
            let zeros = b.xor(mask, new);
            let kept = b.not(zeros);
            b.atomic(And, self.place.clone(), kept);
            b.atomic(Or, self.place.clone(), new);
        });
    }

    /// Changes the field's value in one step, and gives the old one.
    pub fn update(
        &self,
        b: &mut Builder,
        format: &Format,
        ty: Ty,
        change: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Value {
        let first = b.load(self.place.clone());
        let before = b.fold(None, &[first], |b, word| {
            let cell = b.shr(word[0], self.shift);
            let old = format.decode(b, cell, ty);
            let new = change(b, old);
            let changed = format.encode(b, cell, new);
            let flipped = b.xor(cell, changed);
            let flipped = b.shl(flipped, self.shift);
            let wanted = b.xor(word[0], flipped);
            let seen = compare_exchange(b, self.place.clone(), word[0], wanted);
            vec![b.ne(seen, word[0]), seen]
        })[0];
        let cell = b.shr(before, self.shift);
        format.decode(b, cell, ty)
    }
}
