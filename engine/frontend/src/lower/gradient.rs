//! What a kernel says about derivatives: `ti.stop_grad(x)`, `x.grad`, `x.dual`, and the marks of factorisations.

use fieldnote_ir::Expr;
use fieldnote_passes::autodiff::Factors;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::arrays::{Array, Elements};
use super::{Binding, Lowerer, Staged};
use crate::guards::{Expect, Read};
use crate::math::Num;
use crate::objects::{FieldBase, Passing};
use crate::sites::Note;
use crate::value::Val;

impl<'py> Lowerer<'_, 'py> {
    /// Marks the open block with an instruction that generates no code.
    pub(super) fn stop_gradient(&mut self, field: &Val<'py>) -> PyResult<()> {
        let Some(Staged::Array(array)) = field.staged() else {
            fail!(TaichiTypeError, "ti.stop_grad takes a field or an ndarray, not {}", field.describe())
        };
        match &array.elements {
            Elements::Numeric { place, .. } => {
                let emitter = self.math.emitter();
                let (site, always) = (emitter.noted(Note::StopGradient(place.array)), emitter.builder.bool(true));
                emitter.at(site, |builder| builder.assume(always));
                Ok(())
            }
            Elements::Struct(record) => record.members.iter().try_for_each(|(_, member)| self.stop_gradient(member)),
        }
    }

    /// Emits the copies that [`Factors`] describes, which the first simplification removes.
    pub(super) fn factors(&mut self, args: &[Val<'py>]) -> PyResult<Val<'py>> {
        let (size, is_symmetric) =
            (self.math.matrix(&args[3])?.items.len(), self.truth(&args[4])?.truth() == Some(true));
        let (site, mut parts) = (self.math.emitter().noted(Note::Factors(Factors { size, is_symmetric })), Vec::new());
        for part in &args[..4] {
            let copy = self.math.matrix(part)?.map(|entry| {
                let value = self.math.typed(entry)?;
                let copy = |b: &mut fieldnote_ir::Builder| {
                    let ty = b.ty(value);
                    b.emit(fieldnote_ir::Op::Pure(Expr::Bitcast(ty, value)), [ty])[0]
                };
                Ok(Num::Ir(self.math.emitter().at(site, copy)))
            });
            parts.push(copy?.into());
        }
        Ok(Val::Tuple(parts[1..].into()))
    }

    /// The attribute `grad` or `dual` of a field or of an array argument.
    pub(super) fn derivative(&mut self, array: &Array<'py>, key: &Bound<'py, PyString>) -> PyResult<Val<'py>> {
        let (register, object) = match (&array.object, &array.elements) {
            (Some(object), _) => (object.register.expect("a field is guarded"), object.bound.clone()),
            (None, Elements::Numeric { subject, .. }) => {
                let Some((Binding::Argument(number), _)) = subject.binding.map(|binding| &self.bindings[binding])
                else {
                    fail!(TaichiSyntaxError, "a shared array has no {key}")
                };
                let roots = self.reader.roots;
                let params = roots.kernel.get().params.iter().enumerate();
                let mut arrays = params.filter(|(_, param)| matches!(param.passing, Passing::Array(_)));
                let (position, _) = arrays.nth(*number).expect("the kernel has this argument");
                let object = roots.args[position].clone();
                (self.reader.push(Read::Argument(position), Expect::Anything, &object), object)
            }
            (None, Elements::Struct(_)) => unreachable!("an argument holds no structs"),
        };
        let derivative = object.getattr_opt(key)?.and_then(|found| found.cast_into::<FieldBase>().ok());
        if derivative.is_none_or(|derivative| derivative.get().first_storage().placed().is_none()) {
            let name = self.reader.spell(register);
            fail!(
                TaichiCompilationError,
                "Gradient {name}.{key} has not been placed, check whether `needs_{key}=True`"
            );
        }
        self.read(Read::Attribute(register, key.clone().unbind()))
    }
}
