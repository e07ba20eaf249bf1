//! The language's objects as Python sees them.

mod builtin;
mod cell;
mod entries;
mod field;
mod function;
mod matrix;
mod structure;
mod types;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

pub use builtin::{Builtin, Method};
pub use field::{Contents, FieldBase};
pub use function::{Function, Parameter, Passing, Role, helper, pickling};
pub use matrix::{Matrix, Vector};
pub use structure::Struct;
pub use types::{ArrayType, DataType, Element, MatrixType, StructType};

use crate::library::{Keywords, TABLE};
use crate::value::Val;

/// The arguments of a call in Python scope.
fn arguments<'py>(
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<(Vec<Val<'py>>, Keywords<'py>)> {
    let named = keywords.into_iter().flatten().map(|(key, value)| Ok((key.cast_into()?, Val::from_python(&value)?)));
    Ok((args.iter().map(|arg| Val::from_python(&arg)).collect::<PyResult<_>>()?, named.collect::<PyResult<_>>()?))
}

/// Adds the classes, the scalar types and the built-in functions to the extension module.
pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add_class::<crate::syntax::SyntaxObject>()?;
    module.add_class::<Builtin>()?;
    module.add_class::<FieldBase>()?;
    module.add_class::<Function>()?;
    module.add_class::<Matrix>()?;
    module.add_class::<Vector>()?;
    module.add_class::<Struct>()?;
    module.add_class::<crate::sparse::SparseTree>()?;
    module.add_class::<ArrayType>()?;
    module.add_class::<Method>()?;
    module.add_class::<DataType>()?;
    module.add_class::<MatrixType>()?;
    module.add_class::<StructType>()?;
    module.add_function(wrap_pyfunction!(field::living_field_count, module)?)?;
    for ty in fieldnote_ir::Ty::ALL {
        module.add(ty.name(), DataType::of(py, ty))?;
    }
    module.add("default_uint", DataType(Element::Unsigned))?;
    for entry in TABLE {
        let owner =
            if entry.name() == entry.path { module.clone().into_any() } else { py.get_type::<Matrix>().into_any() };
        // A method that the class has itself is quicker in Python scope.
        if !owner.hasattr(entry.name())? {
            owner.setattr(entry.name(), Builtin::new(py, entry)?)?;
        }
    }
    Ok(())
}
