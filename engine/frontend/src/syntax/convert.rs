//! Copies the nodes of Python's `ast` module.

use pyo3::intern;
use pyo3::types::PyList;
use rustc_hash::FxHashMap;

use super::*;
use crate::limits::{MAX_SYNTAX_DEPTH, with_stack};

type Node<'py> = Bound<'py, PyAny>;

#[derive(Default)]
pub struct Converter {
    names: FxHashMap<String, Name>,
    depth: usize,
}

/// The named field of a node.
macro_rules! get {
    ($node:ident.$field:ident) => {
        &$node.getattr(intern!($node.py(), stringify!($field)))?
    };
}

fn class<'py>(node: &Node<'py>) -> PyResult<Bound<'py, PyString>> {
    node.get_type().name()
}

fn span(node: &Node) -> PyResult<Span> {
    Ok(Span {
        line: get!(node.lineno).extract::<u32>()? - 1,
        column: get!(node.col_offset).extract()?,
        end_line: get!(node.end_lineno).extract::<u32>()? - 1,
        end_column: get!(node.end_col_offset).extract()?,
    })
}

fn binary(node: &Node) -> PyResult<Binary> {
    Ok(match class(node)?.to_str()? {
        "Add" => Binary::Add,
        "Sub" => Binary::Sub,
        "Mult" => Binary::Mul,
        "Div" => Binary::Div,
        "FloorDiv" => Binary::FloorDiv,
        "Mod" => Binary::Mod,
        "Pow" => Binary::Pow,
        "LShift" => Binary::Shl,
        "RShift" => Binary::Shr,
        "BitAnd" => Binary::And,
        "BitOr" => Binary::Or,
        "BitXor" => Binary::Xor,
        "MatMult" => Binary::MatMul,
        "Eq" => Binary::Eq,
        "NotEq" => Binary::Ne,
        "Lt" => Binary::Lt,
        "LtE" => Binary::Le,
        "Gt" => Binary::Gt,
        "GtE" => Binary::Ge,
        other => fail!(TaichiSyntaxError, "Unsupported operator \"{other}\""),
    })
}

fn comparison(node: &Node) -> PyResult<Comparison> {
    Ok(match class(node)?.to_str()? {
        name @ ("Is" | "IsNot") => Comparison::Is { negated: name == "IsNot" },
        name @ ("In" | "NotIn") => Comparison::In { negated: name == "NotIn" },
        _ => Comparison::Order(binary(node)?),
    })
}

impl Converter {
    fn each<T>(&mut self, list: &Node, convert: impl Fn(&mut Self, &Node) -> PyResult<T>) -> PyResult<Vec<T>> {
        list.cast::<PyList>()?.iter().map(|node| convert(self, &node)).collect()
    }

    fn maybe<T>(&mut self, node: &Node, convert: impl Fn(&mut Self, &Node) -> PyResult<T>) -> PyResult<Option<T>> {
        if node.is_none() { Ok(None) } else { convert(self, node).map(Some) }
    }

    fn name(&mut self, node: &Node) -> PyResult<Name> {
        let text = node.cast::<PyString>()?.to_str()?;
        if let Some(name) = self.names.get(text) {
            return Ok(name.clone());
        }
        let name = Identifier::new(node.py(), text);
        self.names.insert(text.into(), name.clone());
        Ok(name)
    }

    fn param(&mut self, node: &Node) -> PyResult<Name> {
        self.name(get!(node.arg))
    }

    pub fn definition(&mut self, node: &Node) -> PyResult<Arc<Definition>> {
        let (signature, body) = (get!(node.args), get!(node.body));
        let mut params = self.each(get!(signature.posonlyargs), Self::param)?;
        params.extend(self.each(get!(signature.args), Self::param)?);
        let positional = params.len();
        params.extend(self.each(get!(signature.kwonlyargs), Self::param)?);
        Ok(Arc::new(Definition {
            params,
            positional,
            defaults: self.each(get!(signature.defaults), Self::expr)?,
            rest: self.maybe(get!(signature.vararg), Self::param)?,
            rest_keywords: self.maybe(get!(signature.kwarg), Self::param)?,
            body: if body.is_instance_of::<PyList>() {
                self.each(body, Self::stmt)?
            } else {
                vec![Stmt { kind: StmtKind::Return(Some(self.expr(body)?)), span: span(body)? }]
            },
            span: span(node)?,
        }))
    }

    fn deeper<T>(&mut self, node: &Node, convert: fn(&mut Self, &Node) -> PyResult<T>) -> PyResult<T> {
        self.depth += 1;
        if self.depth > MAX_SYNTAX_DEPTH {
            fail!(
                TaichiSyntaxError,
                "the function is nested more than {MAX_SYNTAX_DEPTH} deep: split its longest expression"
            );
        }
        let converted = with_stack(|| convert(self, node));
        self.depth -= 1;
        converted
    }

    fn stmt(&mut self, node: &Node) -> PyResult<Stmt> {
        self.deeper(node, Self::any_stmt)
    }

    fn expr(&mut self, node: &Node) -> PyResult<Expr> {
        self.deeper(node, Self::any_expr)
    }

    fn any_stmt(&mut self, node: &Node) -> PyResult<Stmt> {
        let kind = match class(node)?.to_str()? {
            "Expr" => StmtKind::Expr(self.expr(get!(node.value))?),
            "Assign" => StmtKind::Assign {
                targets: self.each(get!(node.targets), Self::expr)?,
                value: self.expr(get!(node.value))?,
            },
            "AnnAssign" => StmtKind::Annotated {
                target: self.expr(get!(node.target))?,
                annotation: self.expr(get!(node.annotation))?,
                value: self.maybe(get!(node.value), Self::expr)?,
            },
            "AugAssign" => StmtKind::Update {
                target: self.expr(get!(node.target))?,
                op: binary(get!(node.op))?,
                value: self.expr(get!(node.value))?,
            },
            "If" => StmtKind::If {
                test: self.expr(get!(node.test))?,
                then: self.each(get!(node.body), Self::stmt)?,
                otherwise: self.each(get!(node.orelse), Self::stmt)?,
            },
            name @ ("For" | "While") if get!(node.orelse).is_truthy()? => {
                StmtKind::Unsupported(format!("'else' clause for '{}' not supported in kernels", name.to_lowercase()))
            }
            "For" => StmtKind::For {
                target: self.expr(get!(node.target))?,
                over: self.expr(get!(node.iter))?,
                body: self.each(get!(node.body), Self::stmt)?,
            },
            "While" => {
                StmtKind::While { test: self.expr(get!(node.test))?, body: self.each(get!(node.body), Self::stmt)? }
            }
            "Assert" => {
                StmtKind::Assert { test: self.expr(get!(node.test))?, message: self.maybe(get!(node.msg), Self::expr)? }
            }
            "Return" => StmtKind::Return(self.maybe(get!(node.value), Self::expr)?),
            "Raise" => StmtKind::Raise(self.maybe(get!(node.exc), Self::expr)?),
            "FunctionDef" => StmtKind::Define(self.name(get!(node.name))?, self.definition(node)?),
            "Break" => StmtKind::Break,
            "Continue" => StmtKind::Continue,
            "Pass" | "Global" | "Nonlocal" => StmtKind::Pass,
            other => StmtKind::Unsupported(format!("Unsupported node \"{other}\"")),
        };
        Ok(Stmt { kind, span: span(node)? })
    }

    fn boxed(&mut self, node: &Node) -> PyResult<Box<Expr>> {
        self.expr(node).map(Box::new)
    }

    fn clause(&mut self, node: &Node) -> PyResult<Clause> {
        Ok(Clause {
            target: self.expr(get!(node.target))?,
            over: self.expr(get!(node.iter))?,
            conditions: self.each(get!(node.ifs), Self::expr)?,
        })
    }

    fn any_expr(&mut self, node: &Node) -> PyResult<Expr> {
        let kind = match class(node)?.to_str()? {
            "Name" => ExprKind::Name(self.name(get!(node.id))?),
            "Constant" => {
                let value = get!(node.value);
                Num::from_python(value)?.map_or_else(|| ExprKind::Constant(value.clone().unbind()), ExprKind::Number)
            }
            "Attribute" => ExprKind::Attribute(self.boxed(get!(node.value))?, self.name(get!(node.attr))?),
            "Subscript" => ExprKind::Subscript(self.boxed(get!(node.value))?, self.boxed(get!(node.slice))?),
            "Slice" => ExprKind::Slice(Box::new([
                self.maybe(get!(node.lower), Self::expr)?,
                self.maybe(get!(node.upper), Self::expr)?,
                self.maybe(get!(node.step), Self::expr)?,
            ])),
            "UnaryOp" => {
                let op = match class(get!(node.op))?.to_str()? {
                    "USub" => Unary::Neg,
                    "Not" => Unary::Not,
                    "Invert" => Unary::Invert,
                    _ => Unary::Plus,
                };
                ExprKind::Unary(op, self.boxed(get!(node.operand))?)
            }
            "BinOp" => {
                ExprKind::Binary(binary(get!(node.op))?, self.boxed(get!(node.left))?, self.boxed(get!(node.right))?)
            }
            "BoolOp" => ExprKind::Logic {
                is_and: class(get!(node.op))? == "And",
                operands: self.each(get!(node.values), Self::expr)?,
            },
            "Compare" => {
                let ops = self.each(get!(node.ops), |_, op| comparison(op))?;
                let operands = self.each(get!(node.comparators), Self::expr)?;
                ExprKind::Compare(self.boxed(get!(node.left))?, ops.into_iter().zip(operands).collect())
            }
            "IfExp" => ExprKind::Choice {
                test: self.boxed(get!(node.test))?,
                then: self.boxed(get!(node.body))?,
                otherwise: self.boxed(get!(node.orelse))?,
            },
            "Call" => ExprKind::Call {
                callee: self.boxed(get!(node.func))?,
                args: self.each(get!(node.args), Self::expr)?,
                keywords: self.each(get!(node.keywords), |this, keyword| {
                    Ok((this.maybe(get!(keyword.arg), Self::name)?, this.expr(get!(keyword.value))?))
                })?,
            },
            "Starred" => ExprKind::Starred(self.boxed(get!(node.value))?),
            "List" => ExprKind::List(self.each(get!(node.elts), Self::expr)?),
            "Tuple" => ExprKind::Tuple(self.each(get!(node.elts), Self::expr)?),
            "Dict" => {
                let keys = self.each(get!(node.keys), |this, key| this.maybe(key, Self::expr))?;
                ExprKind::Dict(keys.into_iter().zip(self.each(get!(node.values), Self::expr)?).collect())
            }
            "ListComp" | "GeneratorExp" => ExprKind::Comprehension {
                key: None,
                element: self.boxed(get!(node.elt))?,
                clauses: self.each(get!(node.generators), Self::clause)?,
            },
            "DictComp" => ExprKind::Comprehension {
                key: Some(self.boxed(get!(node.key))?),
                element: self.boxed(get!(node.value))?,
                clauses: self.each(get!(node.generators), Self::clause)?,
            },
            "JoinedStr" => ExprKind::Interpolation(self.each(get!(node.values), Self::expr)?),
            "FormattedValue" => ExprKind::Formatted {
                value: self.boxed(get!(node.value))?,
                spec: self.maybe(get!(node.format_spec), Self::boxed)?,
                repr: get!(node.conversion).eq(b'r')?,
            },
            "Lambda" => ExprKind::Lambda(self.definition(node)?),
            "NamedExpr" => ExprKind::Named(self.boxed(get!(node.target))?, self.boxed(get!(node.value))?),
            other => ExprKind::Unsupported(format!("Unsupported node \"{other}\"")),
        };
        Ok(Expr { kind, span: span(node)? })
    }
}
