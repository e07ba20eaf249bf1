//! A Rust copy of one function's syntax tree.

mod convert;
mod writes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyString;

pub use writes::assigned_names;

use crate::math::{Binary, Num, Unary};

/// A stretch of a [`Syntax`]'s text. Lines count from zero, and columns are in bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
}

/// An identifier. Within one [`Syntax`], equal names share one allocation.
pub struct Identifier {
    pub text: String,
    pub object: Py<PyString>,
    needs_memory: AtomicBool,
}

pub type Name = Arc<Identifier>;

impl Identifier {
    pub fn new(py: Python, text: &str) -> Name {
        Arc::new(Identifier {
            text: text.into(),
            object: PyString::intern(py, text).unbind(),
            needs_memory: false.into(),
        })
    }

    /// Whether a variable of this name may be written after its definition, or indexed at run time.
    pub fn needs_memory(&self) -> bool {
        self.needs_memory.load(Ordering::Relaxed)
    }
}

/// The text of a function and its tree. It knows no file or line number, so an unchanged function is parsed once.
pub struct Syntax {
    pub lines: Vec<String>,
    pub function: Arc<Definition>,
}

impl Syntax {
    /// The text of a span's first line.
    pub fn excerpt(&self, span: Span) -> &str {
        let line = self.lines.get(span.line as usize).map_or("", |line| line.trim_end());
        let end = if span.end_line == span.line { span.end_column as usize } else { line.len() };
        line.get(span.column as usize..end).unwrap_or(line)
    }
}

/// A parsed function, as the package's cache holds it.
#[pyclass(frozen, name = "Syntax", module = "fieldnote._core")]
pub struct SyntaxObject(pub Arc<Syntax>);

#[pymethods]
impl SyntaxObject {
    /// Copies an `ast.FunctionDef` or `ast.Lambda` that was parsed from `lines`.
    #[new]
    fn new(node: &Bound<'_, PyAny>, lines: Vec<String>) -> PyResult<Self> {
        let function = convert::Converter::default().definition(node)?;
        writes::mark(&function);
        Ok(SyntaxObject(Arc::new(Syntax { lines, function })))
    }
}

/// A `def`, or a `lambda` with its expression as one `return`.
pub struct Definition {
    /// The positional parameters, then those that only a keyword reaches.
    pub params: Vec<Name>,
    pub positional: usize,
    pub defaults: Vec<Expr>,
    pub rest: Option<Name>,
    pub rest_keywords: Option<Name>,
    pub body: Vec<Stmt>,
    pub span: Span,
}

pub struct Stmt {
    pub kind: StmtKind,
    pub span: Span,
}

pub enum StmtKind {
    Expr(Expr),
    Assign {
        targets: Vec<Expr>,
        value: Expr,
    },
    Annotated {
        target: Expr,
        annotation: Expr,
        value: Option<Expr>,
    },
    Update {
        target: Expr,
        op: Binary,
        value: Expr,
    },
    If {
        test: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    For {
        target: Expr,
        over: Expr,
        body: Vec<Stmt>,
    },
    While {
        test: Expr,
        body: Vec<Stmt>,
    },
    Assert {
        test: Expr,
        message: Option<Expr>,
    },
    Return(Option<Expr>),
    Raise(Option<Expr>),
    Define(Name, Arc<Definition>),
    Break,
    Continue,
    Pass,
    /// Reported only if lowering reaches it.
    Unsupported(String),
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Order(Binary),
    Is { negated: bool },
    In { negated: bool },
}

pub enum ExprKind {
    Number(Num),
    Constant(Py<PyAny>),
    Name(Name),
    Attribute(Box<Expr>, Name),
    Subscript(Box<Expr>, Box<Expr>),
    Slice(Box<[Option<Expr>; 3]>),
    Unary(Unary, Box<Expr>),
    Binary(Binary, Box<Expr>, Box<Expr>),
    Logic {
        is_and: bool,
        operands: Vec<Expr>,
    },
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    Choice {
        test: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    Call {
        callee: Box<Expr>,
        args: Vec<Expr>,
        keywords: Vec<(Option<Name>, Expr)>,
    },
    Starred(Box<Expr>),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    /// An entry with no key is a `**mapping`.
    Dict(Vec<(Option<Expr>, Expr)>),
    /// With a key, it builds a dictionary.
    Comprehension {
        key: Option<Box<Expr>>,
        element: Box<Expr>,
        clauses: Vec<Clause>,
    },
    Interpolation(Vec<Expr>),
    Formatted {
        value: Box<Expr>,
        spec: Option<Box<Expr>>,
        repr: bool,
    },
    Lambda(Arc<Definition>),
    Named(Box<Expr>, Box<Expr>),
    Unsupported(String),
}

/// `for target in over if condition ...` in a comprehension.
pub struct Clause {
    pub target: Expr,
    pub over: Expr,
    pub conditions: Vec<Expr>,
}
