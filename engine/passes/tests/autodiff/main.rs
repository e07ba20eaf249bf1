//! Both modes agree with finite differences, and with each other, in the interpreter.

mod generate;

use fastrand::Rng;
use fieldnote_ir::*;
use fieldnote_passes::Options;
use fieldnote_passes::autodiff::{Derivative, Derived, Differentiable, Obstacle, Source};
use generate::{ARRAYS, SHAPE, generate};

type Arrays = Vec<Vec<f64>>;

/// The arrays and then their derivatives, and the place among them of each of a program's arrays.
struct Memory(Arrays, SecondaryMap<ArrayId, usize>);

impl interpret::Host for Memory {
    fn load(&mut self, array: ArrayId, offset: i64) -> Const {
        Const::float(Ty::F64, self.0[self.1[array]][offset as usize])
    }

    fn store(&mut self, array: ArrayId, offset: i64, value: Const) {
        self.0[self.1[array]][offset as usize] = value.as_float();
    }

    fn print(&mut self, _: Site, _: Vec<Const>) {}
}

fn run(derived: &Derived, param: i128, values: &Arrays, derivatives: &Arrays) -> [Arrays; 2] {
    verify(&derived.program).unwrap_or_else(|fault| panic!("{fault}\n{}", derived.program));
    let mut memory = Memory([&values[..], derivatives].concat(), SecondaryMap::new());
    for (array, source) in derived.program.globals().zip(&derived.arrays) {
        memory.1[array] = match source {
            Source::Primal(position) => *position,
            Source::Derivative(position) => values.len() + position,
        };
    }
    interpret::run(&derived.program, &[Const::int(Ty::I32, param)], &mut memory).expect("nothing faults");
    let derivatives = memory.0.split_off(values.len());
    [memory.0, derivatives]
}

fn all_active(count: usize) -> Vec<Option<Derivative>> {
    (count..2 * count).map(|group| Some(Derivative { group: group as u32, layout: None })).collect()
}

fn dot(a: &Arrays, b: &Arrays) -> f64 {
    a.concat().iter().zip(b.concat()).map(|(x, y)| x * y).sum()
}

fn is_close(a: f64, b: f64, tolerance: f64) -> bool {
    (a - b).abs() <= tolerance * (1.0 + a.abs().max(b.abs()))
}

/// Returns whether finite differences could be trusted, and whether reverse mode had the values that it needed.
fn check(seed: u64) -> [bool; 2] {
    let mut rng = Rng::with_seed(!seed);
    let [before, direction, weights]: [Arrays; 3] = [(); 3]
        .map(|()| (0..ARRAYS).map(|_| (0..SHAPE[0] * SHAPE[1]).map(|_| rng.f64() * 2.0 - 1.0).collect()).collect());
    let (param, derivatives) = (rng.i128(0..5), all_active(ARRAYS));
    let plain = Derived { program: generate(seed), arrays: (0..ARRAYS).map(Source::Primal).collect() };
    let kernel = Differentiable::new(plain.program.clone(), &[], Vec::new());

    let [after, tangents] =
        run(&kernel.forward(&derivatives).expect("nothing stands in the way"), param, &before, &direction);
    assert_eq!(after, run(&plain, param, &before, &direction)[0], "seed {seed}: forward mode changed the values");
    let slope = dot(&tangents, &weights);
    let difference = |step: f64| {
        let shift =
            |(values, steps): (&Vec<f64>, &Vec<f64>)| values.iter().zip(steps).map(|(x, dx)| x + step * dx).collect();
        let moved = run(&plain, param, &before.iter().zip(&direction).map(shift).collect(), &direction);
        (dot(&moved[0], &weights) - dot(&after, &weights)) / step
    };
    let (left, right) = (difference(-1e-7), difference(1e-7));
    let is_smooth = is_close(left, right, 1e-4);
    assert!(!is_smooth || is_close(slope, left, 1e-3), "seed {seed}: forward mode gives {slope}, not {left}");

    let (gradient, footprint) = kernel.reverse(&derivatives, &Options::default()).expect("nothing stands in the way");
    let [needs, writes] = footprint.extents(&[param as u64]);
    // The gradient gets only what its footprint names, from before or after the launch as its conflicts say.
    let mut state = vec![vec![f64::NAN; SHAPE[0] * SHAPE[1]]; ARRAYS];
    for (need, extent) in footprint.needs.iter().zip(&needs) {
        let occurs = |overwrites| {
            footprint.conflicts.iter().any(|it| {
                it.overwrites == overwrites
                    && footprint.needs[it.need].array == need.array
                    && needs[it.need].meets(&writes[it.write])
            })
        };
        let source = match (occurs(true), occurs(false)) {
            (true, true) => return [is_smooth, false],
            (true, false) => &before,
            _ => &after,
        };
        for (row, column) in
            (extent.0[0].0..extent.0[0].1).flat_map(|row| (extent.0[1].0..extent.0[1].1).map(move |it| (row, it)))
        {
            let offset = row as usize * SHAPE[1] + column as usize;
            state[need.array][offset] = source[need.array][offset];
        }
    }
    let found = dot(&run(&gradient, param, &state, &weights)[1], &direction);
    assert!(!is_smooth || is_close(found, slope, 1e-7), "seed {seed}: reverse mode gives {found}, not {slope}");
    [is_smooth, true]
}

#[test]
fn random_kernels_agree_with_finite_differences() {
    let count = std::env::var("FIELDNOTE_AUTODIFF_SEEDS").map_or(400, |text| text.parse().expect("a count"));
    let checked = (0..count).filter(|&seed| check(seed) == [true, true]).count();
    println!("{checked} of {count} kernels were checked in both modes");
    assert!(checked as u64 > count / 3, "only {checked} of {count} kernels were checked in both modes");
}

/// A kernel with one parameter, which stores in one scalar array what `compute` makes of another.
fn scalar_kernel(compute: impl FnOnce(&mut Builder, Value, Value) -> Value) -> Differentiable {
    let mut b = Builder::default();
    let [input, output] = [0, 1].map(|group| Place::scalar(b.global(Ty::F64, Vec::new(), group, true)));
    let (param, x) = (b.param(Ty::I32), b.load(input));
    let y = compute(&mut b, x, param);
    b.store(output, y);
    Differentiable::new(b.finish(Vec::new()), &[], Vec::new())
}

fn loop_kernel(step: fn(&mut Builder, Value, Value) -> Value) -> Derived {
    let kernel = scalar_kernel(|b, x, count| {
        let begin = b.int(Ty::I32, 0);
        let range = b.range(begin, count);
        b.fold(Some(range), &[x], |b, state| vec![b.bool(true), step(b, state[0], x)])[0]
    });
    kernel.reverse(&all_active(2), &Options::default()).expect("nothing stands in the way").0
}

#[test]
fn checkpoints_restore_every_iteration() {
    let gradient = loop_kernel(|b, angle, _| {
        let (sine, rate) = (b.unary(UnOp::Sin, angle), b.float(Ty::F64, 1e-3));
        b.fma(rate, sine, angle)
    });
    for steps in (0..70).chain([511, 512, 513, 4097, 5000]) {
        let advance = |(angle, slope): (f64, f64), _| (angle + 1e-3 * angle.sin(), slope * (1.0 + 1e-3 * angle.cos()));
        let (_, expected) = (0..steps).fold((0.4, 1.0), advance);
        let found = run(&gradient, steps, &vec![vec![0.4], vec![0.0]], &vec![vec![0.0], vec![1.0]])[1][0][0];
        assert!(is_close(found, expected, 1e-11), "{steps} steps give {found}, not {expected}");
    }
}

#[test]
fn a_sum_needs_no_checkpoints() {
    let gradient = loop_kernel(|b, sum, x| b.fma(x, x, sum));
    assert!(!gradient.program.body.any(|op| matches!(op, Op::Declare(_))), "{}", gradient.program);
    assert_eq!(run(&gradient, 7, &vec![vec![3.0], vec![0.0]], &vec![vec![0.0], vec![1.0]])[1], [[43.0], [0.0]]);
}

#[test]
fn a_random_number_is_refused_only_where_the_gradient_needs_it() {
    let outcome = |op| {
        let kernel = scalar_kernel(|b, x, _| {
            let noise = b.random(Ty::F64);
            b.binary(op, x, noise)
        });
        kernel.reverse(&all_active(2), &Options::default()).err().map(|(obstacle, _)| obstacle)
    };
    assert_eq!([BinOp::Add, BinOp::Mul].map(outcome), [None, Some(Obstacle::Random)]);
}
