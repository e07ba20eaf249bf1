//! What `plan` and `optimize` make of small kernels. That they keep the meaning is tested with random ones elsewhere.

use fieldnote_ir::*;
use fieldnote_passes::{Options, Plan, Refusal, optimize, plan};

/// A kernel that returns a variable after a parallel loop over an array of run-time length. `body` gets the variable
/// and the array's element.
fn plan_loop(body: impl FnOnce(&mut Builder, Place, Place)) -> Result<Plan, Refusal> {
    let mut b = Builder::default();
    let (zero, extent, stride) = (b.int(Ty::I32, 0), b.extent_param(Ty::I32), b.int(Ty::I64, 1));
    let array = b.global(Ty::I32, vec![Axis { extent, stride }], 0, true);
    let (variable, range) = (Place::scalar(b.local(Ty::I32, &[])), b.range(zero, extent));
    b.open();
    body(&mut b, variable.clone(), Place::new(array, [range.index]));
    let body = b.close(Vec::new());
    b.parallel(vec![range], body);
    let result = b.load(variable);
    plan(b.finish(vec![result]), &Options::default())
}

fn optimised_loop(mut plan: Plan) -> Program {
    assert_eq!(plan.tasks.len(), 3);
    optimize(plan.tasks.remove(1).program, &Options::default())
}

#[test]
fn a_maximum_by_assignment_is_a_reduction_with_no_check() {
    let plan = plan_loop(|b, best, element| {
        let (so_far, value) = (b.load(best.clone()), b.load(element));
        let larger = b.max(so_far, value);
        b.store(best, larger);
    });
    let text = optimised_loop(plan.unwrap()).to_string();
    assert!(text.contains("reduce max") && !text.contains("check"), "{text}");
}

#[test]
fn a_recurrence_is_reported_at_its_assignment() {
    let plan = plan_loop(|b, state, element| {
        let (old, value) = (b.load(state.clone()), b.load(element));
        let doubled = b.add(old, old);
        let new = b.add(doubled, value);
        b.site = Site::new(7);
        b.store(state, new);
    });
    assert_eq!(plan.unwrap().races, [Site::new(7)]);
}

#[test]
fn an_outer_temporary_is_never_read_back_from_shared_memory() {
    let plan = plan_loop(|b, temporary, element| {
        let value = b.load(element.clone());
        let is_set = b.cast(Ty::U1, value);
        let [then, otherwise] = [1, 2].map(|step| {
            b.block(|b| {
                let moved = b.with_int(BinOp::Add, value, step);
                b.store(temporary.clone(), moved);
                Vec::new()
            })
        });
        b.branch(is_set, then, otherwise);
        let kept = b.load(temporary);
        b.store(element, kept);
    });
    assert_eq!(optimised_loop(plan.unwrap()).body.count(|op| matches!(op, Op::Load(_))), 1);
}

#[test]
fn only_the_unproven_neighbour_is_checked() {
    let plan = plan_loop(|b, total, element| {
        let (index, zero) = (element.indices[0], b.int(Ty::I32, 0));
        let add_neighbour = |b: &mut Builder, step| {
            let neighbour = b.with_int(BinOp::Add, index, step);
            let value = b.load(Place::new(element.array, [neighbour]));
            b.atomic(BinOp::Add, total.clone(), value);
            Vec::new()
        };
        let has_left = b.lt(zero, index);
        b.when(has_left, &[], |b| add_neighbour(b, -1));
        add_neighbour(b, 1);
    });
    assert_eq!(optimised_loop(plan.unwrap()).body.count(|op| matches!(op, Op::Check { .. })), 1);
}

#[test]
fn a_task_does_not_depend_on_sites_or_slot_values() {
    let [first, second] = [1, 2].map(|number| {
        let plan = plan_loop(|b, _, element| {
            b.site = Site::new(number);
            let value = b.slot(Const::int(Ty::I32, number as i128));
            b.store(element, value);
        });
        plan.unwrap().tasks.remove(0)
    });
    assert_eq!(first.program, second.program);
    assert_ne!((first.slots, first.sites), (second.slots, second.sites));
}

#[test]
fn divisions_share_a_reciprocal_unless_the_quotient_is_truncated() {
    let divisions_left = |is_truncated: bool| {
        let mut b = Builder::default();
        let divisor = b.float(Ty::F32, 41.0);
        let results = [(); 3].map(|()| {
            let dividend = b.param(Ty::F32);
            let quotient = b.div(dividend, divisor);
            b.cast(if is_truncated { Ty::I32 } else { Ty::F32 }, quotient)
        });
        let lowered = fieldnote_passes::lower(b.finish(results.to_vec()), &Options::default());
        lowered.body.count(|op| matches!(op, Op::Pure(Expr::Binary(BinOp::Div, ..))))
    };
    assert_eq!([true, false].map(divisions_left), [3, 0]);
}
