//! Differential testing. A seed gives a kernel with no race and its data; the interpreter runs that kernel as it is,
//! and a device runs it through all the passes.

mod generate;
mod maths;
mod polynomials;
mod shrink;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use fieldnote_ir::{ArrayId, Cause, Const, EntityRef, Program, Site, interpret};
use fieldnote_runtime::{CompileOptions, Device, Layout, Options, Reports, Session};
pub use generate::generate;
pub use maths::check_maths;

/// A kernel and its inputs.
#[derive(Clone)]
pub struct Case {
    pub program: Program,
    /// The layout and the bytes of each global array.
    pub arrays: Vec<(Layout, Vec<u8>)>,
    pub params: Vec<Const>,
}

/// What a run left behind.
#[derive(Debug)]
pub struct Outcome {
    pub results: Vec<Const>,
    /// Every element of each array's memory, gaps included.
    pub arrays: Vec<Vec<Const>>,
}

fn elements(layout: &Layout, bytes: &[u8]) -> Vec<Const> {
    bytes.chunks(layout.ty.bytes()).map(|element| Const::read(layout.ty, element)).collect()
}

/// The program, its arrays, and the iterations so far.
struct Memory<'a>(&'a Program, Vec<Vec<Const>>, u32);

impl Memory<'_> {
    fn element(&mut self, array: ArrayId, offset: i64) -> &mut Const {
        let position = self.0.globals().position(|global| global == array).expect("the array is global");
        &mut self.1[position][offset as usize]
    }
}

impl interpret::Host for Memory<'_> {
    fn load(&mut self, array: ArrayId, offset: i64) -> Const {
        *self.element(array, offset)
    }

    fn store(&mut self, array: ArrayId, offset: i64, value: Const) {
        *self.element(array, offset) = value;
    }

    fn print(&mut self, _: Site, _: Vec<Const>) {}

    /// Shrinking can remove the exit of a loop.
    fn interrupted(&mut self) -> bool {
        self.2 += 1;
        self.2 > 1_000_000
    }
}

impl Case {
    /// Runs the kernel as it is written.
    pub fn interpret(&self) -> Result<Outcome, Cause> {
        let mut memory =
            Memory(&self.program, self.arrays.iter().map(|(layout, bytes)| elements(layout, bytes)).collect(), 0);
        let results = interpret::run(&self.program, &self.params, &mut memory).map_err(|fault| fault.cause)?;
        Ok(Outcome { results, arrays: memory.1 })
    }

    /// Compiles and runs the kernel.
    pub fn run(&self, session: &Session) -> Result<Outcome, Cause> {
        let executable = session.compile(self.program.clone(), Arc::new(())).expect("the kernel compiles");
        let upload = |(_, bytes): &(Layout, Vec<u8>)| {
            let memory = session.allocate(bytes.len() as u128).expect("there is memory");
            memory.write(0, bytes).expect("the device takes data");
            memory
        };
        let memories: Vec<_> = self.arrays.iter().map(upload).collect();
        let addresses: Vec<u64> = memories.iter().map(|memory| memory.address()).collect();
        let params: Vec<u64> = self.params.iter().map(|param| param.bits()).collect();
        let mut reports = Reports::default();
        // SAFETY: each array has memory of its own, of its layout's size.
        let results =
            unsafe { executable.launch(session, &addresses, &params, &mut reports) }.expect("the kernel launches");
        session.sync(&mut reports).expect("the device finishes");
        let download = |((layout, bytes), memory): (&(Layout, Vec<u8>), &Arc<fieldnote_runtime::Allocation>)| {
            let mut bytes = vec![0; bytes.len()];
            memory.read(0, &mut bytes).expect("the device gives data");
            elements(layout, &bytes)
        };
        match reports.fault {
            Some((cause, _)) => Err(cause),
            None => Ok(Outcome {
                results: results.to_vec(),
                arrays: self.arrays.iter().zip(&memories).map(download).collect(),
            }),
        }
    }
}

/// The seeds that a test runs: `default`, unless `FIELDNOTE_SEEDS` holds a range such as `0..100000`.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    std::env::var("FIELDNOTE_SEEDS").map_or(default, |text| {
        let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
        bounds.expect("FIELDNOTE_SEEDS is a range such as 0..100")
    })
}

/// A shrunk kernel that gives another outcome on a device than in the interpreter.
pub struct Failure {
    pub case: Case,
    seed: u64,
    description: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}seed {}, parameters {:?}: {}", self.case.program, self.seed, self.case.params, self.description)
    }
}

/// With no liberties taken, floats must agree to the last bit.
pub fn first_failure(device: Arc<dyn Device>, seeds: Range<u64>) -> Option<Failure> {
    search(device, false, seeds, generate)
}

/// Panics at the first seed whose kernel gives another outcome on the device than in the interpreter.
pub fn compare_with_interpreter(device: Arc<dyn Device>, seeds: Range<u64>) {
    first_failure(device, seeds).inspect(|failure| panic!("{failure}"));
}

/// Panics if `fast_math` changes a result that needs no rounding, or hides a NaN or an infinity.
pub fn check_fast_math(device: Arc<dyn Device>, seeds: Range<u64>) {
    search(device, true, seeds, polynomials::polynomials).inspect(|failure| panic!("{failure}"));
}

fn search(device: Arc<dyn Device>, fast_math: bool, mut seeds: Range<u64>, make: fn(u64) -> Case) -> Option<Failure> {
    let compile = CompileOptions { fast_math, ..Default::default() };
    let session = Session::new(device, Options { compile, ..Default::default() });
    seeds.find_map(|seed| {
        let case = make(seed);
        let first = complaint(&case, &session)?;
        let case = shrink::shrink(case, |case| complaint(case, &session).is_some_and(|other| other.0 == first.0));
        let (_, description) = complaint(&case, &session).unwrap_or(first);
        Some(Failure { case, seed, description })
    })
}

/// The kind of disagreement, which shrinking keeps, and a description.
fn complaint(case: &Case, session: &Session) -> Option<(String, String)> {
    let expected = case.interpret();
    if matches!(expected, Err(Cause::Interrupted)) {
        return None;
    }
    let kind = match (expected, std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case.run(session)))) {
        (_, Err(_)) => "the compiler panicked".into(),
        (Ok(expected), Ok(Ok(found))) => {
            return Some(("a wrong value".into(), difference(&expected, &found, session.options().compile.fast_math)?));
        }
        (Err(expected), Ok(Err(found))) if expected == found => return None,
        (expected, Ok(found)) => format!("expected the fault {:?}, found {:?}", expected.err(), found.err()),
    };
    Some((kind.clone(), kind))
}

fn difference(expected: &Outcome, found: &Outcome, fast_math: bool) -> Option<String> {
    let is_spoilt = |x: f64| x.is_nan() || (fast_math && x.is_infinite());
    let agree = |a: Const, b: Const| {
        let (x, y) = (a.as_float(), b.as_float());
        a == b || (a.ty().is_float() && (x == y || (is_spoilt(x) && is_spoilt(y))))
    };
    let first = |name: String, expected: &[Const], found: &[Const]| {
        let position = expected.iter().zip(found).position(|(&a, &b)| !agree(a, b))?;
        Some(format!("{name} has {:?} at {position}, and should have {:?}", found[position], expected[position]))
    };
    let mut arrays = expected.arrays.iter().zip(&found.arrays).enumerate();
    first("the result".into(), &expected.results, &found.results).or_else(|| {
        arrays.find_map(|(position, (expected, found))| first(ArrayId::new(position).to_string(), expected, found))
    })
}
