//! Whether two values are the same object, or the same key of a dictionary.

use pyo3::prelude::*;

use super::arrays::Array;
use super::{Lowerer, Staged};
use crate::guards::same_constant;
use crate::value::Val;

type Entries<'py> = Vec<(Val<'py>, Val<'py>)>;

impl<'py> Val<'py> {
    /// Whether two values are the same now. Guards notice if they part, but not if two others come to be the same.
    pub(super) fn is_same(&self, other: &Val<'py>) -> bool {
        match (self, other) {
            (Val::None, Val::None) => true,
            (Val::Num(a), Val::Num(b)) => a == b || (a.as_float().is_some() && a.as_float() == b.as_float()),
            (Val::Tuple(a), Val::Tuple(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_same(b)),
            (Val::Object(a), Val::Object(b)) => {
                a.bound.is(&b.bound) || (a.register.or(b.register).is_none() && same_constant(&a.bound, &b.bound))
            }
            (Val::Staged(a), Val::Staged(b)) => match (&**a, &**b) {
                (Staged::Array(Array { object: Some(a), .. }), Staged::Array(Array { object: Some(b), .. })) => {
                    a.bound.is(&b.bound)
                }
                _ => std::rc::Rc::ptr_eq(a, b),
            },
            _ => false,
        }
    }
}

impl<'py> Lowerer<'_, 'py> {
    /// As [`Val::is_same`], with a guard. `operator` names Python's own test, `is_` or `eq`.
    pub(super) fn are_same(&mut self, operator: &str, a: &Val<'py>, b: &Val<'py>) -> PyResult<bool> {
        let is_field = |value: &Val| matches!(value.staged(), Some(Staged::Array(Array { object: Some(_), .. })));
        let operator = match (a, b) {
            (Val::Tuple(a), Val::Tuple(b)) if a.len() == b.len() => {
                let all: PyResult<Vec<bool>> =
                    a.iter().zip(b.iter()).map(|(a, b)| self.are_same(operator, a, b)).collect();
                return Ok(!all?.contains(&false));
            }
            _ if a.is_same(b) => return Ok(true),
            (Val::Object(a), Val::Object(b)) if a.register.or(b.register).is_some() => operator,
            _ if is_field(a) && is_field(b) => "is_",
            _ => return Ok(false),
        };
        let answer = self.python_operator(operator, &[a.clone(), b.clone()])?;
        Ok(self.truth(&answer)?.truth() == Some(true))
    }

    /// The position of a key among a dictionary's entries.
    pub(super) fn find_key(&mut self, entries: &Entries<'py>, key: &Val<'py>) -> PyResult<Option<usize>> {
        for (position, (known, _)) in entries.iter().enumerate() {
            if self.are_same("eq", known, key)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    pub(super) fn insert(&mut self, entries: &mut Entries<'py>, key: Val<'py>, value: Val<'py>) -> PyResult<()> {
        match self.find_key(entries, &key)? {
            Some(position) => entries[position].1 = value,
            None => entries.push((key, value)),
        }
        Ok(())
    }
}
