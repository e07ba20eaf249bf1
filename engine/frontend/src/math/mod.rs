//! Arithmetic and its typing rules, for both scopes.
//!
//! A [`Num`] is a Python number or an IR value. Operations on Python numbers are carried out at once, as Python would;
//! all others are emitted. Python scope is simply the case in which no IR value ever turns up.

mod fold;
pub mod live;
mod matrix;
mod num;
mod overflow;
mod scalar;

use fieldnote_ir::{Builder, Site, Ty};

pub use matrix::{Coordinates, Index, Mat, Shape, slice_positions};
pub use num::{Num, Origin};

use crate::sites::{Note, SiteInfo, Sites};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Plus,
    Neg,
    Abs,
    Not,
    Invert,
    Popcount,
    LeadingZeros,
    Floor,
    Ceil,
    Round,
    Trunc,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    RawDiv,
    RawMod,
    Pow,
    MatMul,
    Min,
    Max,
    Atan2,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    LogicalShr,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Binary {
    /// The operator's symbol, and its name in Python's `operator` module.
    pub fn spelling(self) -> (&'static str, &'static str) {
        use Binary::*;
        match self {
            Add => ("+", "add"),
            Sub => ("-", "sub"),
            Mul => ("*", "mul"),
            Div => ("/", "truediv"),
            FloorDiv => ("//", "floordiv"),
            Mod => ("%", "mod"),
            Pow => ("**", "pow"),
            MatMul => ("@", "matmul"),
            And => ("&", "and_"),
            Or => ("|", "or_"),
            Xor => ("^", "xor"),
            Shl => ("<<", "lshift"),
            Shr => (">>", "rshift"),
            Eq => ("==", "eq"),
            Ne => ("!=", "ne"),
            Lt => ("<", "lt"),
            Le => ("<=", "le"),
            Gt => (">", "gt"),
            Ge => (">=", "ge"),
            RawDiv => ("raw_div", ""),
            RawMod => ("raw_mod", ""),
            Min => ("min", ""),
            Max => ("max", ""),
            Atan2 => ("atan2", ""),
            LogicalShr => ("bit_shr", ""),
        }
    }

    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge)
    }

    fn is_bitwise(self) -> bool {
        matches!(self, Binary::And | Binary::Or | Binary::Xor) || self.is_shift()
    }

    fn is_shift(self) -> bool {
        matches!(self, Binary::Shl | Binary::Shr | Binary::LogicalShr)
    }
}

/// The type that two operands meet in: floats beat integers, then the wider wins, then the unsigned.
pub fn promote(a: Ty, b: Ty) -> Ty {
    std::cmp::max_by_key(a, b, |ty| (ty.is_float(), ty.bits(), !ty.is_signed()))
}

/// Where a kernel's instructions go.
#[derive(Default)]
pub struct Emitter {
    pub builder: Builder,
    pub sites: Sites,
    pub live: live::Live,
    /// Whether to warn of integer overflow.
    pub debug: bool,
}

impl Emitter {
    /// A new site at the present place in the source.
    pub fn noted(&mut self, note: Note) -> Site {
        let here = &self.sites.sites[self.builder.site];
        let info = SiteInfo { call: here.call, span: here.span, note };
        self.sites.sites.push(info)
    }

    /// Emits instructions at a site, then returns to the present one.
    pub fn at<T>(&mut self, site: Site, emit: impl FnOnce(&mut Builder) -> T) -> T {
        let outer = std::mem::replace(&mut self.builder.site, site);
        let result = emit(&mut self.builder);
        self.builder.site = outer;
        result
    }
}

/// The scope that arithmetic happens in.
pub struct Math {
    /// Absent in Python scope.
    pub emitter: Option<Box<Emitter>>,
}

impl Math {
    pub fn python() -> Math {
        Math { emitter: None }
    }

    pub fn in_kernel(&self) -> bool {
        self.emitter.is_some()
    }

    pub fn emitter(&mut self) -> &mut Emitter {
        self.emitter.as_mut().expect("only a kernel has IR values")
    }

    pub fn builder(&mut self) -> &mut Builder {
        &mut self.emitter().builder
    }
}
