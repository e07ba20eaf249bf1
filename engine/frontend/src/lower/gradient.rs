//! `ti.stop_grad(x)`, `x.grad` and `x.dual` in a kernel.

use pyo3::prelude::*;
use pyo3::types::PyString;

use super::arrays::{Array, Elements};
use super::{Binding, Lowerer, Staged};
use crate::guards::{Expect, Read};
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
