//! Finds the variables that need memory. All others are bound straight to their values, which keeps the IR small.

use super::*;
use crate::limits::with_stack;

pub fn mark(function: &Definition) {
    Scan { visible: function.params.clone() }.block(&function.body);
}

struct Scan {
    visible: Vec<Name>,
}

/// Marks the variable that an expression such as `a.b[i]` is part of.
fn escape(expr: &Expr) {
    match &expr.kind {
        ExprKind::Name(name) => name.needs_memory.store(true, Ordering::Relaxed),
        ExprKind::Attribute(base, _) | ExprKind::Subscript(base, _) | ExprKind::Starred(base) => escape(base),
        _ => {}
    }
}

/// Whether a call, going by its spelling, is to one of the language's functions that only read their arguments.
fn only_reads(callee: &Expr) -> bool {
    match &callee.kind {
        ExprKind::Name(name) => ["range", "int", "float", "abs", "min", "max", "print", "len"].contains(&&*name.text),
        ExprKind::Attribute(base, name) => match &base.kind {
            ExprKind::Name(module) if module.text == "ti" => !name.text.starts_with("atomic_"),
            ExprKind::Attribute(..) if only_reads(base) => true,
            _ => false,
        },
        _ => false,
    }
}

fn is_literal_index(index: &Expr) -> bool {
    match &index.kind {
        ExprKind::Number(_) => true,
        ExprKind::Tuple(items) => items.iter().all(is_literal_index),
        _ => false,
    }
}

impl Scan {
    fn block(&mut self, body: &[Stmt]) {
        let outer = self.visible.len();
        body.iter().for_each(|stmt| with_stack(|| self.stmt(stmt)));
        self.visible.truncate(outer);
    }

    fn target(&mut self, target: &Expr) {
        match &target.kind {
            ExprKind::Name(name) if !contains(&self.visible, name) => self.visible.push(name.clone()),
            ExprKind::Tuple(items) | ExprKind::List(items) => items.iter().for_each(|item| self.target(item)),
            ExprKind::Starred(inner) => self.target(inner),
            _ => {
                escape(target);
                self.expr(target);
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Expr(value) => self.expr(value),
            StmtKind::Return(value) => self.all(value),
            StmtKind::Assign { targets, value } => {
                self.expr(value);
                targets.iter().for_each(|target| self.target(target));
            }
            StmtKind::Annotated { target, value, .. } => {
                self.all(value);
                self.target(target);
            }
            StmtKind::Update { target, value, .. } => {
                escape(target);
                self.all([target, value]);
            }
            StmtKind::If { test, then, otherwise } => {
                self.expr(test);
                self.block(then);
                self.block(otherwise);
            }
            StmtKind::For { target, over, body } => {
                let outer = self.visible.len();
                self.expr(over);
                self.target(target);
                self.block(body);
                self.visible.truncate(outer);
            }
            StmtKind::While { test, body } => {
                self.expr(test);
                self.block(body);
            }
            StmtKind::Assert { test, message } => self.all(message.iter().chain([test])),
            _ => {}
        }
    }

    fn all<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) {
        exprs.into_iter().for_each(|expr| with_stack(|| self.expr(expr)));
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Subscript(base, index) => {
                if !is_literal_index(index) {
                    escape(base);
                }
                self.all([&**base, index]);
            }
            ExprKind::Call { callee, args, keywords } => {
                let arguments = || args.iter().chain(keywords.iter().map(|(_, value)| value));
                if !only_reads(callee) {
                    arguments().chain([&**callee]).for_each(escape);
                }
                self.all(arguments().chain([&**callee]));
            }
            // The name may be defined in one arm of a condition, so its value cannot be used directly.
            ExprKind::Named(target, value) => {
                escape(target);
                self.expr(value);
                self.target(target);
            }
            ExprKind::Attribute(a, _) | ExprKind::Unary(_, a) | ExprKind::Starred(a) => self.all([&**a]),
            ExprKind::Formatted { value, .. } => self.expr(value),
            ExprKind::Binary(_, a, b) => self.all([&**a, b]),
            ExprKind::Choice { test, then, otherwise } => self.all([&**test, then, otherwise]),
            ExprKind::Compare(first, rest) => self.all(rest.iter().map(|(_, operand)| operand).chain([&**first])),
            ExprKind::Logic { operands: items, .. }
            | ExprKind::List(items)
            | ExprKind::Tuple(items)
            | ExprKind::Interpolation(items) => self.all(items),
            ExprKind::Dict(entries) => self.all(entries.iter().flat_map(|(key, value)| key.iter().chain([value]))),
            ExprKind::Comprehension { key, element, clauses } => {
                self.all(key.as_deref().into_iter().chain([&**element]));
                self.all(clauses.iter().flat_map(|clause| clause.conditions.iter().chain([&clause.over])));
            }
            ExprKind::Lambda(definition) => self.block(&definition.body),
            _ => {}
        }
    }
}

fn collect_targets(body: &[Stmt], into: &mut Vec<Name>) {
    fn add(target: &Expr, into: &mut Vec<Name>) {
        match &target.kind {
            ExprKind::Name(name) if !contains(into, name) => into.push(name.clone()),
            ExprKind::Tuple(items) | ExprKind::List(items) => items.iter().for_each(|item| add(item, into)),
            _ => {}
        }
    }
    for stmt in body {
        match &stmt.kind {
            StmtKind::Assign { targets, .. } => targets.iter().for_each(|target| add(target, into)),
            StmtKind::Annotated { target, .. } | StmtKind::Update { target, .. } => add(target, into),
            StmtKind::If { then, otherwise, .. } => {
                [then, otherwise].iter().for_each(|arm| with_stack(|| collect_targets(arm, into)))
            }
            StmtKind::For { body, .. } | StmtKind::While { body, .. } => collect_targets(body, into),
            _ => {}
        }
    }
}

fn contains(names: &[Name], name: &Name) -> bool {
    names.iter().any(|known| Arc::ptr_eq(known, name))
}

/// The names that an `if` assigns, and that have a value after it whichever arm runs.
pub fn assigned_names(arms: [&[Stmt]; 2], mut exists: impl FnMut(&Name) -> bool) -> Vec<Name> {
    let (mut first, mut second, mut all) = (Vec::new(), Vec::new(), Vec::new());
    collect_targets(arms[0], &mut first);
    collect_targets(arms[1], &mut second);
    arms.iter().for_each(|arm| collect_targets(arm, &mut all));
    all.retain(|name| exists(name) || (contains(&first, name) && contains(&second, name)));
    all
}
