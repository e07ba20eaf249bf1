//! The methods by which the package's own Python classes take part in a kernel. Each is inlined.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::Lowerer;
use crate::math::Binary;
use crate::objects::Parameter;
use crate::syntax::{Expr, ExprKind};
use crate::value::Val;

impl<'py> Lowerer<'_, 'py> {
    /// A kernel's template argument. An annotation with `_receive(value, name)` checks it, and says what the kernel sees.
    pub(super) fn receive(&mut self, param: &Parameter, position: usize) -> PyResult<Val<'py>> {
        let (py, value) = (self.py, self.argument(position)?);
        let Some(annotation) = param.annotation.as_ref().map(|it| it.bind(py)) else { return Ok(value) };
        let Some(method) = annotation.get_type().getattr_opt(intern!(py, "_receive"))? else { return Ok(value) };
        let args = vec![Val::constant(annotation.clone()), value, Val::constant(param.name.bind(py).clone())];
        self.call_in_kernel(&Val::constant(method), args, Vec::new())
    }

    /// The place and the operand of `target op= value`. Gives `None` if the target is an item of an object with
    /// `_update_item(key, operator, value)`, which has then been called.
    pub(super) fn update_operands(
        &mut self,
        target: &Expr,
        op: Binary,
        value: &Expr,
    ) -> PyResult<Option<(Val<'py>, Val<'py>)>> {
        let ExprKind::Subscript(base, key) = &target.kind else {
            return Ok(Some((self.locate(target)?, self.eval(value)?)));
        };
        let (base, key, name) = (self.locate(base)?, self.eval(key)?, intern!(self.py, "_update_item"));
        self.at(target.span);
        let method = base.object().map(|object| object.get_type().getattr_opt(name)).transpose()?.flatten();
        let Some(method) = method else { return Ok(Some((self.subscript(&base, &key)?, self.eval(value)?))) };
        let args = vec![base, key, Val::constant(PyString::new(self.py, op.spelling().0)), self.eval(value)?];
        self.at(target.span);
        self.call_in_kernel(&Val::constant(method), args, Vec::new()).map(|_| None)
    }
}
