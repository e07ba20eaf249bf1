//! The runtime on the CPU: the code cache, copies, and faults.

use std::sync::Arc;

use fieldnote_ir::*;
use fieldnote_llvm::Cpu;
use fieldnote_runtime::{Error, HostView, Layout, Options, Provenance, Reports, Session};

fn session(options: Options) -> Session {
    Session::new(Arc::new(Cpu::default()), options)
}

/// Returns `index / divisor + literal`, with the divisor in a slot, and how its code was found.
fn run(session: &Session, site: u32, literal: i128, divisor: i128) -> (Result<i128, (Cause, Site)>, Provenance) {
    let mut b = Builder::default();
    b.site = Site::from_u32(site);
    let (index, divisor) = (b.param(Ty::I32), b.slot(Const::int(Ty::I32, divisor)));
    let quotient = b.div(index, divisor);
    let sum = b.with_int(BinOp::Add, quotient, literal);
    let (executable, mut reports) = (session.compile(b.finish(vec![sum]), Arc::new(())).unwrap(), Reports::default());
    // SAFETY: the kernel has no arrays.
    let results = unsafe { executable.launch(session, &[], &[60], &mut reports) }.unwrap();
    (
        reports.fault.map_or(Ok(results[0].as_int()), |(cause, event)| Err((cause, event.site))),
        executable.reports[0].provenance,
    )
}

#[test]
fn a_slot_costs_one_more_compilation_however_often_it_changes() {
    let session = session(Options::default());
    assert_eq!(run(&session, 1, 1000, 2), (Ok(1030), Provenance::Compiled));
    assert_eq!(run(&session, 2, 1000, 2), (Ok(1030), Provenance::Memory));
    assert_eq!(run(&session, 3, 1000, 3), (Ok(1020), Provenance::Compiled));
    assert_eq!(run(&session, 4, 1000, 4), (Ok(1015), Provenance::Memory));
    assert_eq!(run(&session, 5, 2000, 4), (Ok(2015), Provenance::Compiled));
    // Shared code reports the site of the kernel that ran it.
    assert_eq!(run(&session, 6, 1000, 0), (Err((Cause::DivisionByZero, Site::from_u32(6))), Provenance::Memory));
}

#[test]
fn copies_rearrange_and_convert_at_any_size() {
    let session = session(Options::default());
    for (rows, columns, components) in [(3, 5, 2), (70, 90, 3), (2000, 3, 1), (40, 33, 20)] {
        let shape = [rows, columns, components];
        let field = session.tensor(Layout::field(Ty::F32, &shape[..2], &shape[2..], None)).unwrap();
        let mut numbers: Vec<i64> = (0..(rows * columns * components) as i64).collect();
        let mut back = vec![0i32; numbers.len()];
        let mut upside_down = Layout::contiguous(Ty::I64, &shape);
        let last_row = upside_down.offset(&[rows as i64 - 1]).unwrap() as usize;
        upside_down.strides[0] *= -1;
        // SAFETY: both views describe their vectors.
        unsafe {
            session
                .upload(&field, &HostView { pointer: numbers.as_mut_ptr().add(last_row).cast(), layout: upside_down })
                .unwrap();
            session
                .download(
                    &HostView { pointer: back.as_mut_ptr().cast(), layout: Layout::contiguous(Ty::I32, &shape) },
                    &field,
                )
                .unwrap();
        }
        let expected: Vec<i32> =
            numbers.chunks((columns * components) as usize).rev().flatten().map(|&it| it as i32).collect();
        assert_eq!(back, expected);

        let values: Vec<Const> = (0..components).map(|it| Const::int(Ty::I32, it.into())).collect();
        session.fill(&field, &values).unwrap();
        let last = field.layout().offset(&shape.map(|extent| extent as i64 - 1)).unwrap();
        assert_eq!(
            [field.get(0).unwrap().as_float(), field.get(last).unwrap().as_float()],
            [0.0, components as f64 - 1.0]
        );
    }
}

#[test]
fn an_impossible_size_is_refused() {
    for shape in [[1 << 30, 1 << 20], [u64::MAX, u64::MAX]] {
        let outcome = session(Options::default()).tensor(Layout::field(Ty::F64, &shape, &[3], None));
        assert!(matches!(outcome, Err(Error::OutOfMemory { .. })));
    }
}
