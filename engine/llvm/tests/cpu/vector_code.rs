//! What the machine code of typical loops must not contain.

use fieldnote_ir::*;
use fieldnote_llvm::Cpu;
use fieldnote_passes::{Options, optimize, plan};
use fieldnote_runtime::Layout;

const SIDE: i128 = 200;

/// The assembly of a loop over a square grid. `body` gets an input, an output and the indices.
fn assembly(body: impl FnOnce(&mut Builder, [ArrayId; 2], [Value; 2])) -> String {
    let (mut b, options) = (Builder::default(), Options::default());
    let arrays = [0, 1].map(|group| Layout::contiguous(Ty::F32, &[SIDE as u64; 2]).declare(&mut b, group));
    let (zero, side) = (b.int(Ty::I32, 0), b.int(Ty::I32, SIDE));
    let ranges = [(); 2].map(|()| b.range(zero, side));
    b.open();
    body(&mut b, arrays, ranges.map(|range| range.index));
    let body = b.close(Vec::new());
    b.parallel(ranges.to_vec(), body);
    let task = plan(b.finish(Vec::new()), &options).unwrap().tasks.remove(0);
    Cpu::default().assembly(optimize(task.program, &options), &options).unwrap()
}

fn stencil(keep_inside: fn(&mut Builder, Value) -> Value) -> String {
    assembly(|b, [input, output], [i, j]| {
        let neighbours = [(-1, 0), (1, 0), (0, -1), (0, 1)].map(|(di, dj)| {
            let indices = [(i, di), (j, dj)].map(|(index, step)| {
                let moved = b.with_int(BinOp::Add, index, step);
                keep_inside(b, moved)
            });
            b.load(Place::new(input, indices))
        });
        let sum = neighbours.into_iter().reduce(|x, y| b.add(x, y)).unwrap();
        b.store(Place::new(output, [i, j]), sum);
    })
}

/// A gather inserts lanes one by one, and a vector check moves a mask to a register.
fn assert_plain_vectors(assembly: &str) {
    assert!(assembly.contains("addps"), "{assembly}");
    for instruction in ["insertps", "gather", "movmsk", "testps", "kortest"] {
        assert!(!assembly.contains(instruction), "{instruction} in\n{assembly}");
    }
}

#[test]
fn a_clamped_stencil_has_no_gather_and_no_check() {
    assert_plain_vectors(&stencil(|b, index| {
        let below = b.with_int(BinOp::Min, index, SIDE - 1);
        b.with_int(BinOp::Max, below, 0)
    }));
}

#[test]
fn a_periodic_stencil_has_no_gather_and_no_check() {
    assert_plain_vectors(&stencil(|b, index| b.with_int(BinOp::Mod, index, SIDE)));
}

#[test]
fn loops_that_lanes_leave_at_will_keep_their_lanes_at_any_depth() {
    fn grow(b: &mut Builder, start: Value, depth: u32) -> Value {
        b.fold(None, &[start], |b, state| {
            let inner = if depth == 0 { state[0] } else { grow(b, state[0], depth - 1) };
            let (root, limit) = (b.unary(UnOp::Sqrt, inner), b.float(Ty::F32, (10 << depth).into()));
            let next = b.add(inner, root);
            vec![b.lt(next, limit), next]
        })[0]
    }
    let code = assembly(|b, [input, output], cell| {
        let start = b.load(Place::new(input, cell));
        let end = grow(b, start, 3);
        b.store(Place::new(output, cell), end);
    });
    assert!(code.contains("sqrtps") && !code.contains("sqrtss"), "{code}");
}

#[test]
fn sums_and_scatters_need_no_locked_instruction_in_the_loop() {
    let add_to = |target: fn(&mut Builder, [Value; 2]) -> [Value; 2]| {
        assembly(|b, [input, output], cell| {
            let (value, indices) = (b.load(Place::new(input, cell)), target(b, cell));
            b.atomic(BinOp::Add, Place::new(output, indices), value);
        })
    };
    assert!(!add_to(|_, cell| cell).contains("lock"));
    assert!(!add_to(|b, cell| cell.map(|index| b.with_int(BinOp::FloorDiv, index, 3))).contains("lock"));
    // The total is added once, after the loop.
    let sum = add_to(|b, _| [b.int(Ty::I32, 0); 2]);
    assert!(sum.contains("addps") && sum.matches("lock").count() == 1, "{sum}");
}
