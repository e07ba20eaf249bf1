//! The differential tests catch, and shrink, the kinds of mistake that a pass can make.

use std::sync::Arc;

use fieldnote_ir::*;
use fieldnote_passes::rewrite;
use fieldnote_runtime::{Code, CompileOptions, Compiled, Device, DeviceInfo, Interpreter, Memory, Result};
use fieldnote_testing::first_failure;

/// Changes an instruction, and says whether it stays.
type Mistake = fn(&Program, &mut Op) -> bool;

/// The interpreter, behind one more pass.
struct Faulty(Interpreter, DeviceInfo, Mistake);

impl Device for Faulty {
    fn info(&self) -> &DeviceInfo {
        &self.1
    }

    fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Memory>>> {
        self.0.allocate(bytes)
    }

    fn compile(&self, task: Program, options: &CompileOptions) -> Result<Compiled> {
        self.0.compile(rewrite(task, |b, inst| (!self.2(b, &mut inst.op)).then(Values::new)), options)
    }

    fn load(&self, artefact: &[u8]) -> Result<Arc<dyn Code>> {
        self.0.load(artefact)
    }
}

fn assert_caught(name: &str, mistake: Mistake) {
    let interpreter = Interpreter::default();
    let info = DeviceInfo { target: name.into(), ..interpreter.info().clone() };
    let failure = first_failure(Arc::new(Faulty(interpreter, info, mistake)), 0..600).expect(name);
    assert!(failure.case.program.body.count(|_| true) < 40, "{failure}");
}

#[test]
fn a_comparison_that_is_off_by_one() {
    assert_caught("off by one", |program, op| {
        if let Op::Pure(Expr::Compare(kind @ CmpOp::Lt, a, _)) = op
            && program.ty(*a) == Ty::I32
        {
            *kind = CmpOp::Le;
        }
        true
    });
}

#[test]
fn a_remainder_with_the_sign_of_c() {
    assert_caught("remainder", |_, op| {
        if let Op::Pure(Expr::Binary(kind @ BinOp::Mod, ..)) = op {
            *kind = BinOp::Rem;
        }
        true
    });
}

#[test]
fn a_store_that_is_taken_for_dead() {
    assert_caught("dead store", |program, op| !matches!(op, Op::Store(place, _) if program.is_local(place.array)));
}

#[test]
fn a_carried_value_that_is_taken_for_fixed() {
    assert_caught("fixed", |_, op| {
        if let Op::Loop(l) = op
            && l.range.is_some()
        {
            l.body.yields[1..].copy_from_slice(&l.inits);
        }
        true
    });
}
