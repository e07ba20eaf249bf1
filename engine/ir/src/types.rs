//! Scalar types and constants.

use half::f16;

/// A scalar type. `U1` is the boolean, and takes one byte in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u8)]
pub enum Ty {
    U1,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

impl Ty {
    /// Every type, in the order of the discriminants.
    pub const ALL: [Ty; 12] = {
        use Ty::*;
        [U1, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64]
    };

    pub fn name(self) -> &'static str {
        ["u1", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"][self as usize]
    }

    pub fn bits(self) -> u32 {
        [1, 8, 16, 32, 64, 8, 16, 32, 64, 16, 32, 64][self as usize]
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    pub fn is_float(self) -> bool {
        matches!(self, Ty::F16 | Ty::F32 | Ty::F64)
    }

    /// Whether this is an integer type, the boolean included.
    pub fn is_int(self) -> bool {
        !self.is_float()
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, Ty::I8 | Ty::I16 | Ty::I32 | Ty::I64)
    }

    /// The unsigned integer type of the same width.
    pub fn unsigned(self) -> Ty {
        match self.bits() {
            1 => Ty::U1,
            8 => Ty::U8,
            16 => Ty::U16,
            32 => Ty::U32,
            _ => Ty::U64,
        }
    }

    /// The signed integer type of the same size.
    pub fn signed(self) -> Ty {
        match self.bytes() {
            1 => Ty::I8,
            2 => Ty::I16,
            4 => Ty::I32,
            _ => Ty::I64,
        }
    }

    /// The least and greatest values of an integer type.
    pub fn limits(self) -> (i128, i128) {
        let count = 1i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

/// A typed scalar. Equality is by bit pattern, so NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Const {
    ty: Ty,
    bits: u64,
}

impl Const {
    /// Takes the low bits that fit the type.
    pub fn from_bits(ty: Ty, bits: u64) -> Const {
        Const { ty, bits: bits & (u64::MAX >> (64 - ty.bits())) }
    }

    pub fn zero(ty: Ty) -> Const {
        Const { ty, bits: 0 }
    }

    pub fn bool(value: bool) -> Const {
        Const { ty: Ty::U1, bits: value as u64 }
    }

    /// Converts an integer as a cast does: integers wrap, floats round, and a boolean tests for zero.
    pub fn int(ty: Ty, value: i128) -> Const {
        match ty {
            Ty::U1 => Const::bool(value != 0),
            Ty::F32 => Const { ty, bits: (value as f32).to_bits().into() },
            Ty::F16 | Ty::F64 => Const::float(ty, value as f64),
            _ => Const::from_bits(ty, value as u64),
        }
    }

    /// Converts a float as a cast does. Integers truncate; see [`crate::Expr::Cast`] for values that do not fit.
    #[inline]
    pub fn float(ty: Ty, value: f64) -> Const {
        match ty {
            Ty::U1 => Const::bool(value != 0.0),
            Ty::F16 => Const { ty, bits: f16::from_f64(value).to_bits().into() },
            Ty::F32 => Const { ty, bits: (value as f32).to_bits().into() },
            Ty::F64 => Const { ty, bits: value.to_bits() },
            Ty::U64 if value >= 0.0 => Const { ty, bits: value as u64 },
            _ => {
                let (least, most) = if ty.bits() < 32 || ty == Ty::I32 { Ty::I32.limits() } else { Ty::I64.limits() };
                let whole = value as i128;
                Const::int(ty, if value.is_nan() || whole < least || whole > most { least } else { whole })
            }
        }
    }

    pub fn ty(self) -> Ty {
        self.ty
    }

    /// The bit pattern, extended with zeros.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer, or of a float truncated.
    pub fn as_int(self) -> i128 {
        let spare = 64 - self.ty.bits();
        match self.ty {
            ty if ty.is_float() => self.as_float() as i128,
            ty if ty.is_signed() => ((self.bits << spare) as i64 >> spare).into(),
            _ => self.bits.into(),
        }
    }

    pub fn as_float(self) -> f64 {
        match self.ty {
            Ty::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Ty::F32 => f32::from_bits(self.bits as u32).into(),
            Ty::F64 => f64::from_bits(self.bits),
            _ => self.as_int() as f64,
        }
    }

    pub fn is_true(self) -> bool {
        if self.ty.is_float() { self.as_float() != 0.0 } else { self.bits != 0 }
    }

    pub fn cast(self, to: Ty) -> Const {
        match self.ty {
            ty if ty == to => self,
            ty if ty.is_float() => Const::float(to, self.as_float()),
            _ => Const::int(to, self.as_int()),
        }
    }

    /// Reads one element as it lies in memory.
    pub fn read(ty: Ty, bytes: &[u8]) -> Const {
        let mut word = [0; 8];
        word[..ty.bytes()].copy_from_slice(&bytes[..ty.bytes()]);
        Const::from_bits(ty, u64::from_le_bytes(word))
    }

    /// Writes one element as it lies in memory.
    pub fn write(self, bytes: &mut [u8]) {
        bytes[..self.ty.bytes()].copy_from_slice(&self.bits.to_le_bytes()[..self.ty.bytes()]);
    }
}
