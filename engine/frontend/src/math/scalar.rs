//! Scalar operations: the types that they take and give.

use fieldnote_ir::{BinOp, CmpOp, Const, Ty, UnOp, Value};
use pyo3::PyResult;

use super::live::Formula;
use super::{Binary, Math, Num, Origin, Unary, fold, promote};
use crate::defaults;

fn fits(value: i128, ty: Ty) -> bool {
    ty.is_float() || (ty.limits().0..=ty.limits().1).contains(&value)
}

/// The float type that a value of this type is computed in.
fn real(ty: Ty) -> Ty {
    if ty.is_float() { ty } else { defaults::float() }
}

/// Booleans count as integers in arithmetic.
fn numeric(ty: Ty) -> Ty {
    if ty == Ty::U1 { defaults::int() } else { ty }
}

impl Math {
    /// The type that a number has, or would get as a variable.
    pub fn ty(&self, a: Num) -> Ty {
        match a {
            Num::Bool(..) => Ty::U1,
            Num::Int(..) => defaults::int(),
            Num::Float(..) => defaults::float(),
            Num::Live(id) => self.ty(self.emitted().live.peek(id)),
            Num::Ir(value) => self.emitted().builder.ty(value),
        }
    }

    fn emitted(&self) -> &super::Emitter {
        self.emitter.as_ref().expect("only a kernel has such numbers")
    }

    /// Makes the kernel depend on a live number's present value, and gives that. Any other number stays as it is.
    pub fn settle(&self, a: Num) -> Num {
        if let Num::Live(id) = a { self.emitted().live.settle(id) } else { a }
    }

    /// The value of a Python integer or of an integer constant.
    pub fn known_int(&self, a: Num) -> Option<i128> {
        match a {
            Num::Ir(value) => self.emitter.as_ref()?.builder.as_int(value),
            _ => self.settle(a).as_int(),
        }
    }

    /// Casts to an IR value. A Python number is rounded once, straight to `ty`.
    pub fn value(&mut self, a: Num, ty: Ty) -> Value {
        let super::Emitter { builder, live, .. } = self.emitter();
        match a {
            Num::Ir(value) => return builder.cast(ty, value),
            Num::Live(id) => return live.param(builder, id, ty),
            _ => {}
        }
        let constant = flush_denormal(a.to_const(ty));
        if a.origin() == Origin::State { builder.slot(constant) } else { builder.constant(constant) }
    }

    /// As [`value`](Self::value), for a conversion that the user did not ask for: a large integer must fit.
    pub fn implicit(&mut self, a: Num, ty: Ty) -> PyResult<Value> {
        if let Num::Int(value, _) = a
            && !fits(value, ty)
            && !fits(value, defaults::int())
        {
            fail!(
                TaichiTypeError,
                "Integer literal {value} exceeded the range of default_ip: {}. Give it a type, as in `ti.i64(...)`, \
                 or pass another default_ip to `ti.init`.",
                defaults::int().name()
            );
        }
        Ok(self.value(a, ty))
    }

    /// An IR value of the number's own type.
    pub fn typed(&mut self, a: Num) -> PyResult<Value> {
        self.implicit(a, self.ty(a))
    }

    /// `ti.f32(x)`: a cast that refuses a literal which the type cannot hold.
    pub fn annotate(&mut self, a: Num, ty: Ty) -> PyResult<Num> {
        const HINT: &str = "For type casting, use `ti.cast`.";
        let a = if matches!(a, Num::Live(_)) && self.ty(a).is_int() && !fits(i32::MIN.into(), ty) {
            self.settle(a)
        } else {
            a
        };
        match a {
            Num::Int(_, Origin::Literal) if self.in_kernel() && ty.is_float() => {
                fail!(TaichiTypeError, "Integer literals must be annotated with a integer type. {HINT}")
            }
            Num::Float(_, Origin::Literal) if self.in_kernel() && ty.is_int() => {
                fail!(TaichiTypeError, "Floating-point literals must be annotated with a floating-point type. {HINT}")
            }
            Num::Int(value, _) if !fits(value, ty) => {
                fail!(TaichiTypeError, "Integer literal {value} exceeded the range of specified dtype: {}", ty.name())
            }
            _ => Ok(self.cast(a, ty)),
        }
    }

    pub fn cast(&mut self, a: Num, ty: Ty) -> Num {
        if self.in_kernel() { Num::Ir(self.value(a, ty)) } else { a.to_const(ty).into() }
    }

    pub fn bit_cast(&mut self, a: Num, ty: Ty) -> PyResult<Num> {
        let from = self.ty(a);
        if from.bits() != ty.bits() {
            fail!(TaichiTypeError, "bit_cast needs types of one size, not {} and {}", from.name(), ty.name());
        }
        if !self.in_kernel() {
            return Ok(Const::from_bits(ty, a.to_const(from).bits()).into());
        }
        let value = self.typed(a)?;
        Ok(Num::Ir(self.builder().bitcast(ty, value)))
    }

    /// Whether a number is not zero, as a boolean.
    pub fn truth(&mut self, a: Num) -> Num {
        if let Num::Live(_) = a {
            return self
                .emitter()
                .live
                .derive(Formula::Binary(Binary::Ne, a, Num::int(0)))
                .expect("any number compares");
        }
        a.truth().map_or_else(|| self.cast(a, Ty::U1), |truth| Num::Bool(truth, a.origin()))
    }

    pub fn unary(&mut self, op: Unary, a: Num) -> PyResult<Num> {
        if let Some(result) = fold::unary(op, a) {
            return Ok(result);
        }
        if let Num::Live(_) = a {
            return self
                .emitter()
                .live
                .derive(Formula::Unary(op, a))
                .map_or_else(|| self.unary(op, self.settle(a)), Ok);
        }
        let (ty, name) = (self.ty(a), || format!("{op:?}").to_lowercase());
        if ty.is_float() && (op.takes_integers() || op == Unary::Not) {
            fail!(TaichiTypeError, "'{}' takes integral inputs only, however '{}' is provided", name(), ty.name());
        }
        if ty.is_int() && op.rounds() {
            fail!(TaichiTypeError, "'{}' takes real inputs only, however '{}' is provided", name(), ty.name());
        }
        let (primitive, ty) = match op {
            Unary::Plus => return Ok(a),
            Unary::Rsqrt => {
                let (root, one) = (self.unary(Unary::Sqrt, a)?, self.cast(Num::int(1), real(ty)));
                return self.binary(Binary::Div, one, root);
            }
            Unary::Not => (Some(UnOp::Not), Ty::U1),
            Unary::Neg | Unary::Abs => (op.primitive(), numeric(ty)),
            _ if op.takes_integers() => (op.primitive(), ty),
            _ => (op.primitive(), real(ty)),
        };
        let operand = self.implicit(a, ty)?;
        Ok(Num::Ir(self.builder().unary(primitive.expect("the others returned"), operand)))
    }

    /// The type that both operands are converted to.
    fn operand_type(op: Binary, a: Ty, b: Ty) -> Ty {
        match op {
            Binary::Div => promote(real(a), real(b)),
            Binary::Atan2 => real(promote(a, b)),
            Binary::Pow if b.is_int() => numeric(a),
            _ if op.is_shift() => numeric(a),
            Binary::Min | Binary::Max => promote(a, b),
            _ if op.is_bitwise() || op.is_comparison() => promote(a, b),
            _ => numeric(promote(a, b)),
        }
    }

    #[inline]
    pub fn binary(&mut self, op: Binary, a: Num, b: Num) -> PyResult<Num> {
        fold::binary(op, a, b).map_or_else(|| self.emit_binary(op, a, b), Ok)
    }

    fn emit_binary(&mut self, op: Binary, a: Num, b: Num) -> PyResult<Num> {
        if a.is_static() && b.is_static() && [a, b].iter().any(|side| matches!(side, Num::Live(_))) {
            let derived = self.emitter().live.derive(Formula::Binary(op, a, b));
            return derived.map_or_else(|| self.binary(op, self.settle(a), self.settle(b)), Ok);
        }
        let (left, right, symbol) = (self.ty(a), self.ty(b), op.spelling().0);
        if op == Binary::MatMul || (op.is_bitwise() && (left.is_float() || right.is_float())) {
            fail!(
                TaichiTypeError,
                "unsupported operand type(s) for '{symbol}': '{}' and '{}'",
                left.name(),
                right.name()
            );
        }
        match self.emitter {
            None if op.is_shift() => fail!(PyValueError, "the shift count is out of range"),
            None => fail!(PyZeroDivisionError, "integer division or modulo by zero"),
            Some(_) => {}
        }
        let ty = Math::operand_type(op, left, right);
        let (x, y) = (self.implicit(a, ty)?, self.implicit(b, ty)?);
        let builder = self.builder();
        let primitive = match op {
            Binary::Eq => return Ok(Num::Ir(builder.compare(CmpOp::Eq, x, y))),
            Binary::Ne => return Ok(Num::Ir(builder.compare(CmpOp::Ne, x, y))),
            Binary::Lt => return Ok(Num::Ir(builder.lt(x, y))),
            Binary::Le => return Ok(Num::Ir(builder.le(x, y))),
            Binary::Gt => return Ok(Num::Ir(builder.lt(y, x))),
            Binary::Ge => return Ok(Num::Ir(builder.le(y, x))),
            Binary::LogicalShr => {
                let (x, y) = (builder.cast(ty.unsigned(), x), builder.cast(ty.unsigned(), y));
                let shifted = builder.shr(x, y);
                return Ok(Num::Ir(builder.cast(ty, shifted)));
            }
            _ => op.primitive(),
        };
        let result = builder.binary(primitive, x, y);
        if self.emitter().debug && ty.is_int() {
            self.emitter().warn_of_overflow(primitive, x, y, result);
        }
        Ok(Num::Ir(result))
    }

    /// Chooses between two numbers that are both computed already.
    pub fn select(&mut self, condition: Num, a: Num, b: Num) -> PyResult<Num> {
        let mut sides = [a, b];
        self.unify(&mut sides)?;
        if let Some(truth) = self.settle(condition).truth() {
            return Ok(sides[usize::from(!truth)]);
        }
        let (condition, a, b) = (self.value(condition, Ty::U1), self.typed(sides[0])?, self.typed(sides[1])?);
        Ok(Num::Ir(self.builder().select(condition, a, b)))
    }

    /// The type that all of these numbers promote to.
    pub fn common_type(&self, items: &[Num]) -> Ty {
        items.iter().map(|&item| self.ty(item)).reduce(promote).unwrap_or_else(defaults::int)
    }

    /// Gives numbers one type. If all are Python numbers, they stay so.
    pub fn unify(&mut self, items: &mut [Num]) -> PyResult<()> {
        let (ty, emitted) = (self.common_type(items), items.iter().any(|item| !item.is_static()));
        for item in items {
            *item = match (*item, item.as_int()) {
                _ if emitted => Num::Ir(self.implicit(*item, ty)?),
                (Num::Live(_), _) if self.ty(*item) != ty => {
                    self.binary(Binary::Mul, *item, if ty.is_float() { Num::float(1.0) } else { Num::int(1) })?
                }
                (_, Some(value)) if ty.is_float() => Num::Float(value as f64, item.origin()),
                (_, Some(value)) if ty != Ty::U1 => Num::Int(value, item.origin()),
                (same, _) => same,
            };
        }
        Ok(())
    }

    /// The mantissa, of magnitude in [0.5, 1), and the exponent.
    pub fn frexp(&mut self, a: Num) -> PyResult<[Num; 2]> {
        let ty = if self.in_kernel() { promote(real(self.ty(a)), Ty::F32) } else { Ty::F64 };
        let (fraction, bias) = if ty == Ty::F32 { (23, 126) } else { (52, 1022) };
        let (a, field) = (self.cast(a, ty), 2 * bias + 3);
        let bits = match a {
            Num::Float(value, _) => Num::int(value.to_bits() as i64),
            _ => self.bit_cast(a, ty.signed())?,
        };
        let shifted = self.binary(Binary::Shr, bits, Num::int(fraction))?;
        let biased = self.binary(Binary::And, shifted, Num::int(field))?;
        let exponent = self.binary(Binary::Sub, biased, Num::int(bias))?;
        // A product has a derivative, which an exchange of bits lacks. This power of two is never denormal.
        let inverse = self.binary(Binary::Sub, Num::int(field), biased)?;
        let inverse = match self.binary(Binary::Shl, inverse, Num::int(fraction))? {
            Num::Int(bits, _) => Num::float(f64::from_bits(bits as u64)),
            bits => self.bit_cast(bits, ty)?,
        };
        let scaled = self.binary(Binary::Mul, a, inverse)?;
        let mantissa = self.binary(Binary::Mul, scaled, Num::float(0.25))?;
        // Zero, the infinities and NaN are their own mantissas.
        let low = self.binary(Binary::Eq, biased, Num::int(0))?;
        let high = self.binary(Binary::Eq, biased, Num::int(field))?;
        let special = self.binary(Binary::Or, low, high)?;
        let exponent = self.select(special, Num::int(0), exponent)?;
        Ok([self.select(special, a, mantissa)?, self.cast(exponent, Ty::I32)])
    }
}

impl Binary {
    /// The IR's operation for arithmetic on operands of one type.
    pub fn primitive(self) -> BinOp {
        match self {
            Binary::Add => BinOp::Add,
            Binary::Sub => BinOp::Sub,
            Binary::Mul => BinOp::Mul,
            Binary::Div | Binary::RawDiv => BinOp::Div,
            Binary::FloorDiv => BinOp::FloorDiv,
            Binary::Mod => BinOp::Mod,
            Binary::RawMod => BinOp::Rem,
            Binary::Pow => BinOp::Pow,
            Binary::Min => BinOp::Min,
            Binary::Max => BinOp::Max,
            Binary::Atan2 => BinOp::Atan2,
            Binary::And => BinOp::And,
            Binary::Or => BinOp::Or,
            Binary::Xor => BinOp::Xor,
            Binary::Shl => BinOp::Shl,
            Binary::Shr => BinOp::Shr,
            _ => unreachable!("{self:?} takes several instructions"),
        }
    }
}

/// Kernels flush denormals to zero, and their constants are no exception.
pub(super) fn flush_denormal(constant: Const) -> Const {
    let value = constant.as_float();
    match constant.ty() {
        Ty::F32 if (value as f32).is_subnormal() => Const::float(Ty::F32, 0f64.copysign(value)),
        Ty::F64 if value.is_subnormal() => Const::float(Ty::F64, 0f64.copysign(value)),
        _ => constant,
    }
}
