//! The lowering for CUDA gives the interpreter's outcome, and LLVM can write all of it as PTX.

use std::path::Path;
use std::sync::Arc;

use fieldnote_ir::*;
use fieldnote_runtime::{Options, Session};
use fieldnote_testing::{check_maths, compare_with_interpreter, seeds};

#[test]
fn a_simulated_device_agrees_with_the_interpreter() {
    // `install/test` assembles what is left here.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ptx");
    std::fs::remove_dir_all(&folder).ok();
    std::fs::create_dir(&folder).unwrap();
    let device = Arc::new(fieldnote_llvm::cuda::simulate(folder).unwrap());
    compare_with_interpreter(device.clone(), seeds(400..480));
    check_maths(device);
}

#[test]
fn a_shared_array_a_barrier_and_warp_operations_become_ptx() {
    let mut b = Builder::default();
    let group = |b: &mut Builder, op: GroupOp| {
        b.emit(Op::Thread(ThreadOp::Group { size: 96, op, args: Values::new() }), op.result())
    };
    let (axis, zero, count) = (b.axis(1000, 1), b.int(Ty::I32, 0), b.param(Ty::I32));
    let (out, cells) = (b.global(Ty::F32, vec![axis], 0, true), b.range(zero, axis.extent));
    let body = b.block(|b| {
        let array = b.local(Ty::F32, &[96]);
        group(b, GroupOp::Share { array, is_scratch: false });
        let (lane, rounds) = (group(b, GroupOp::Lane)[0], b.range(zero, count));
        let round = b.block(|b| {
            let value = b.cast(Ty::F32, lane);
            b.atomic(BinOp::Add, Place::new(array, [rounds.index]), value);
            group(b, GroupOp::Barrier).to_vec()
        });
        b.repeat(Some(rounds), round);
        let source =
            [GroupOp::Ballot, GroupOp::Shuffle].into_iter().fold(vec![b.cast(Ty::U32, lane)], |mut args, op| {
                args.push(b.emit(Op::Thread(ThreadOp::Group { size: 96, op, args: args[..].into() }), op.result())[0]);
                args
            })[2];
        let total = b.load(Place::new(array, [source]));
        b.store(Place::new(out, [cells.index]), total);
        Vec::new()
    });
    b.parallel(vec![cells], body);

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("group-ptx");
    std::fs::remove_dir_all(&folder).ok();
    std::fs::create_dir(&folder).unwrap();
    let session = Session::new(Arc::new(fieldnote_llvm::cuda::simulate(folder.clone()).unwrap()), Options::default());
    session.compile(b.finish(Vec::new()), Arc::new(())).unwrap();
    let ptx = std::fs::read_to_string(folder.read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    for wanted in [".shared", "bar.sync", "atom.shared.cas", "ntid 96", "vote.sync.ballot", "shfl.sync.idx"] {
        assert!(ptx.contains(wanted), "no {wanted} in {ptx}");
    }
}
