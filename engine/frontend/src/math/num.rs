//! One scalar, and its conversions to and from Python.

use fieldnote_ir::{Const, Ty, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};

/// Whether a number may differ the next time that its kernel is lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Literal,
    /// Read from a global, cell, attribute or item, or computed from such a number.
    State,
}

/// A Python number has no type until it meets an IR value or memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Num {
    Bool(bool, Origin),
    Int(i128, Origin),
    Float(f64, Origin),
    /// A Python number that each launch computes. See [`super::live`].
    Live(usize),
    Ir(Value),
}

impl From<Const> for Num {
    fn from(constant: Const) -> Num {
        match constant.ty() {
            Ty::U1 => Num::bool(constant.is_true()),
            ty if ty.is_float() => Num::float(constant.as_float()),
            _ => Num::int(constant.as_int()),
        }
    }
}

impl<'py> IntoPyObject<'py> for Num {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    #[inline]
    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        self.to_python(py)
    }
}

impl Num {
    pub fn bool(value: bool) -> Num {
        Num::Bool(value, Origin::Literal)
    }

    pub fn int(value: impl Into<i128>) -> Num {
        Num::Int(value.into(), Origin::Literal)
    }

    pub fn index(value: usize) -> Num {
        Num::int(value as u64)
    }

    pub fn float(value: f64) -> Num {
        Num::Float(value, Origin::Literal)
    }

    /// Whether this follows Python's rules, and has no type yet.
    pub fn is_static(self) -> bool {
        !matches!(self, Num::Ir(_))
    }

    pub fn origin(self) -> Origin {
        match self {
            Num::Bool(_, origin) | Num::Int(_, origin) | Num::Float(_, origin) => origin,
            Num::Live(_) => Origin::State,
            Num::Ir(_) => Origin::Literal,
        }
    }

    pub fn with_origin(mut self, new: Origin) -> Num {
        if let Num::Bool(_, origin) | Num::Int(_, origin) | Num::Float(_, origin) = &mut self {
            *origin = new;
        }
        self
    }

    /// The value of a Python integer or boolean.
    pub fn as_int(self) -> Option<i128> {
        match self {
            Num::Bool(value, _) => Some(value.into()),
            Num::Int(value, _) => Some(value),
            _ => None,
        }
    }

    /// The value of any Python number.
    pub fn as_float(self) -> Option<f64> {
        match self {
            Num::Float(value, _) => Some(value),
            _ => self.as_int().map(|value| value as f64),
        }
    }

    pub fn truth(self) -> Option<bool> {
        self.as_float().map(|value| value != 0.0)
    }

    /// A Python number, converted as a cast converts.
    #[inline]
    pub fn to_const(self, ty: Ty) -> Const {
        match self {
            Num::Bool(value, _) => Const::int(ty, value.into()),
            Num::Int(value, _) => Const::int(ty, value),
            Num::Float(value, _) => Const::float(ty, value),
            Num::Live(_) | Num::Ir(_) => unreachable!("the number is not known yet"),
        }
    }

    /// Equality that tells `1` from `1.0` and the two zeros apart, and that NaN satisfies.
    pub fn is_identical(self, other: Num) -> bool {
        match (self, other) {
            (Num::Float(a, _), Num::Float(b, _)) => a.to_bits() == b.to_bits(),
            _ => self.with_origin(Origin::Literal) == other.with_origin(Origin::Literal),
        }
    }

    /// Reads a `bool`, `int` or `float`, but no instance of a subclass.
    #[inline]
    pub fn from_builtin(object: &Bound<PyAny>) -> PyResult<Option<Num>> {
        Ok(if let Ok(value) = object.cast_exact::<PyFloat>() {
            Some(Num::float(value.value()))
        } else if object.is_exact_instance_of::<PyInt>() {
            Some(match object.extract::<i64>() {
                Ok(value) => Num::int(value),
                Err(_) => object.extract::<i128>().map(Num::int).or_else(|_| object.extract().map(Num::float))?,
            })
        } else {
            object.cast_exact::<PyBool>().ok().map(|value| Num::bool(value.is_true()))
        })
    }

    /// Reads one of Python's numbers, or a NumPy scalar.
    #[inline]
    pub fn from_python(object: &Bound<PyAny>) -> PyResult<Option<Num>> {
        match Num::from_builtin(object)? {
            None if crate::foreign::is_numpy(object, "generic") => {
                Num::from_builtin(&object.call_method0(pyo3::intern!(object.py(), "item"))?)
            }
            number => Ok(number),
        }
    }

    #[inline]
    pub fn to_python(self, py: Python) -> PyResult<Bound<PyAny>> {
        Ok(match self {
            Num::Bool(value, _) => PyBool::new(py, value).to_owned().into_any(),
            Num::Int(value, _) => match i64::try_from(value) {
                Ok(small) => PyInt::new(py, small).into_any(),
                Err(_) => value.into_pyobject(py)?.into_any(),
            },
            Num::Float(value, _) => PyFloat::new(py, value).into_any(),
            Num::Live(_) | Num::Ir(_) => {
                fail!(TaichiTypeError, "a value that is only known at run time cannot be handed to Python")
            }
        })
    }
}
