//! A program and the arenas that its instructions refer to.

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::{Block, Const, Ty};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);
        entity_impl!($name, $prefix);
    };
}

id!(Value, "v");
id!(ArrayId, "a");
id!(ParamId, "p");
id!(FuncId, "f");
id!(
    /// Names a [`crate::Op::Scope`].
    Label,
    "l"
);
id!(
    /// Where an instruction came from. It means nothing here: it indexes a table of the program's author.
    Site,
    "s"
);

/// A value that no instruction defines, and that is visible everywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    Const(Const),
    Param(ParamId),
    /// A number that may differ the next time that this program is built. Nothing folds it until the code cache has
    /// made it a constant or a parameter.
    Slot(Const),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueInfo {
    pub ty: Ty,
    pub leaf: Option<Leaf>,
}

/// A scalar that each launch supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    pub ty: Ty,
    /// Promises a value that is not negative.
    pub is_extent: bool,
}

/// One dimension of an array. Both values are leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// `i32`, or `i64` where that is too small.
    pub extent: Value,
    /// In elements, as `i64`. May be zero or negative.
    pub stride: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// A variable, which exists from its [`crate::Op::Declare`] to the end of that block.
    Local,
    /// Memory whose address each launch supplies. Arrays of different groups never overlap.
    Global { group: u32 },
}

/// A strided array of scalars: a field, an argument or a variable. The components of a vector or matrix are its last
/// axes, and a scalar variable has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    pub ty: Ty,
    pub axes: Vec<Axis>,
    pub storage: Storage,
    /// Promises that all elements lie within 2^30 elements of each other, so that 32-bit offsets will do.
    pub compact: bool,
    /// Promises that on a CPU [`crate::PADDING`] bytes on either side of every element can be read.
    pub padded: bool,
}

/// A function that is really called, which only recursion needs. It yields its results, and sees its own parameters
/// and variables, the leaves and the global arrays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub params: Vec<Value>,
    pub results: Vec<Ty>,
    pub body: Block,
}

/// A whole kernel, or one task of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Program {
    pub values: PrimaryMap<Value, ValueInfo>,
    pub params: PrimaryMap<ParamId, Param>,
    pub arrays: PrimaryMap<ArrayId, Array>,
    pub functions: PrimaryMap<FuncId, Function>,
    /// What the body of a kernel yields is the kernel's result. A task yields nothing.
    pub body: Block,
}

impl Program {
    pub fn ty(&self, value: Value) -> Ty {
        self.values[value].ty
    }

    pub fn leaf(&self, value: Value) -> Option<Leaf> {
        self.values[value].leaf
    }

    pub fn as_const(&self, value: Value) -> Option<Const> {
        match self.leaf(value) {
            Some(Leaf::Const(constant)) => Some(constant),
            _ => None,
        }
    }

    /// The value of an integer constant.
    pub fn as_int(&self, value: Value) -> Option<i128> {
        self.as_const(value).filter(|constant| constant.ty().is_int()).map(Const::as_int)
    }

    pub fn is_local(&self, array: ArrayId) -> bool {
        self.arrays[array].storage == Storage::Local
    }

    /// The number of elements, if every extent is a constant.
    pub fn element_count(&self, array: ArrayId) -> Option<u64> {
        self.arrays[array].axes.iter().map(|axis| self.as_int(axis.extent).map(|extent| extent as u64)).product()
    }

    /// Whether a write to one array can change what the other holds.
    pub fn may_overlap(&self, a: ArrayId, b: ArrayId) -> bool {
        a == b || (!self.is_local(a) && self.arrays[a].storage == self.arrays[b].storage)
    }

    /// The global arrays, in the order in which a launch gives their addresses.
    pub fn globals(&self) -> impl Iterator<Item = ArrayId> + '_ {
        self.arrays.keys().filter(|&array| !self.is_local(array))
    }

    /// The body, and that of each function.
    pub fn bodies(&self) -> impl Iterator<Item = &Block> {
        std::iter::once(&self.body).chain(self.functions.values().map(|function| &function.body))
    }

    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Block> {
        std::iter::once(&mut self.body).chain(self.functions.values_mut().map(|function| &mut function.body))
    }
}
