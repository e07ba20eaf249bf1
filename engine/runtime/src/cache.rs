//! The code cache. A task is known by a hash of its IR, which holds no name, line, address or slot value.
//!
//! A task is first compiled with its slots as constants. When it comes back with other values in some of them, it is
//! compiled once more with those slots as parameters, and from then on any values do.

use std::hash::Hash;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fieldnote_ir::Const;
use fieldnote_passes::Task;
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::Xxh3;

use crate::{Code, Result, Session, disk, interrupt, workers};

/// Tasks kept in memory, beyond those that a living kernel uses: for GPUs, and for the CPU. A driver may take half a
/// megabyte for each.
const CAPACITIES: [NonZero<usize>; 2] = [NonZero::new(256).unwrap(), NonZero::new(2048).unwrap()];

/// A task with more values than this may take LLVM so long that an interrupt must not wait for it.
const LARGE: usize = 5000;

type Cache = Mutex<LruCache<u128, Vec<Variant>>>;

static CACHES: LazyLock<[Cache; 2]> = LazyLock::new(|| CAPACITIES.map(|it| Mutex::new(LruCache::new(it))));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Memory,
    Disk,
    Compiled,
}

/// The constant that each slot was compiled as, or `None` for a parameter.
type Bindings = Vec<Option<Const>>;

struct Variant {
    bindings: Bindings,
    code: Arc<dyn Code>,
}

pub(crate) struct Found {
    pub code: Arc<dyn Code>,
    /// The values of the slots that became parameters.
    pub arguments: Vec<Const>,
    pub provenance: Provenance,
    pub time: Duration,
}

fn hash(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

/// Finds each task's code, and builds what is missing on as many threads as help.
pub(crate) fn find_or_compile(session: &Session, tasks: &[Task]) -> Result<Vec<Found>> {
    let (_compiling, interrupts) = (workers::begin_compilation(), interrupt::baseline());
    let context = (&session.device().info().target, &session.options().compile);
    let cache = &CACHES[usize::from(session.device().info().is_host)];
    let keys: Vec<u128> = tasks.iter().map(|task| hash((context, &task.program))).collect();
    let mut found: Vec<Option<Found>> = tasks.iter().map(|_| None).collect();
    loop {
        // One task for each key in a round: its twins then find its code, or generalise it.
        let (mut missing, mut taken) = (Vec::<(usize, Bindings)>::new(), FxHashSet::default());
        for (position, task) in tasks.iter().enumerate() {
            if found[position].is_none() && !taken.contains(&keys[position]) {
                match look_up(cache, keys[position], task) {
                    Ok(hit) => found[position] = Some(hit),
                    Err(bindings) => missing.extend(taken.insert(keys[position]).then_some((position, bindings))),
                }
            }
        }
        if missing.is_empty() {
            return Ok(found.into_iter().flatten().collect());
        }
        missing.sort_by_key(|(position, _)| std::cmp::Reverse(tasks[*position].program.values.len()));
        let built = workers::in_parallel(&missing, interrupts, |(position, bindings)| {
            build(session, keys[*position], &tasks[*position], bindings, interrupts)
        });
        for ((position, bindings), built) in missing.into_iter().zip(built) {
            let built = built?;
            cache
                .lock()
                .get_or_insert_mut(keys[position], Vec::new)
                .push(Variant { bindings, code: built.code.clone() });
            found[position] = Some(built);
        }
    }
}

fn arguments(task: &Task, bindings: &Bindings) -> Vec<Const> {
    task.slots.iter().zip(bindings).filter(|(_, bound)| bound.is_none()).map(|((_, value), _)| *value).collect()
}

/// The cached code that fits the task's slots, or else the bindings to compile it with.
fn look_up(cache: &Cache, key: u128, task: &Task) -> std::result::Result<Found, Bindings> {
    let values = || task.slots.iter().map(|&(_, value)| value);
    let mut cache = cache.lock();
    let variants = cache.get(&key).map_or(&[][..], Vec::as_slice);
    let fits =
        |variant: &&Variant| variant.bindings.iter().zip(values()).all(|(bound, now)| bound.is_none_or(|it| it == now));
    match (variants.iter().find(fits), variants.last()) {
        (Some(Variant { bindings, code }), _) => Ok(Found {
            code: code.clone(),
            arguments: arguments(task, bindings),
            provenance: Provenance::Memory,
            time: Duration::ZERO,
        }),
        (None, Some(last)) => {
            Err(last.bindings.iter().zip(values()).map(|(bound, now)| bound.filter(|&it| it == now)).collect())
        }
        (None, None) => Err(values().map(Some).collect()),
    }
}

fn build(session: &Session, key: u128, task: &Task, bindings: &Bindings, interrupts: u32) -> Result<Found> {
    let (start, device, options) = (Instant::now(), session.device(), session.options());
    let key = hash((key, bindings));
    let optimized = || fieldnote_passes::optimize(task.bind(bindings), &options.compile);
    let artefact = options.cache_dir.as_ref().and_then(|folder| disk::read(folder, key));
    let stored = artefact.and_then(|artefact| device.revive(&artefact, &optimized, &options.compile).ok());
    let provenance = if stored.is_some() { Provenance::Disk } else { Provenance::Compiled };
    let compile = || {
        let (program, device, settings) = (task.bind(bindings), device.clone(), options.compile);
        let compile = move || device.compile(fieldnote_passes::optimize(program, &settings), &settings);
        let compiled =
            if task.program.values.len() > LARGE { workers::abandonable(interrupts, compile) } else { compile() }?;
        if let (Some(folder), Some(artefact)) = (&options.cache_dir, &compiled.artefact) {
            // A full or read-only disk only makes the next start slower.
            disk::write(folder, key, artefact).ok();
        }
        Result::Ok(compiled.code)
    };
    let code = stored.map_or_else(compile, Ok)?;
    Ok(Found { code, arguments: arguments(task, bindings), provenance, time: start.elapsed() })
}

#[cfg(test)]
mod tests {
    use fieldnote_ir::{Builder, Program, Ty};

    use super::*;
    use crate::{CompileOptions, Compiled, Device, DeviceInfo, Error, Interpreter, Memory, Options};

    /// The interpreter, under another target and with an artefact.
    struct Stored {
        info: DeviceInfo,
        panics: bool,
    }

    impl Device for Stored {
        fn info(&self) -> &DeviceInfo {
            &self.info
        }

        fn allocate(&self, bytes: u64) -> Result<Option<Box<dyn Memory>>> {
            Interpreter::default().allocate(bytes)
        }

        fn compile(&self, task: Program, _: &CompileOptions) -> Result<Compiled> {
            assert!(!self.panics, "the back end is broken");
            Ok(Compiled { code: Arc::new(task), artefact: Some(vec![1]) })
        }

        fn load(&self, _: &[u8]) -> Result<Arc<dyn Code>> {
            Ok(Arc::new(Program::default()))
        }
    }

    fn compile(target: &str, panics: bool, options: &Options) -> Result<Provenance> {
        let info = DeviceInfo { target: target.into(), ..Interpreter::default().info().clone() };
        let mut b = Builder::default();
        let value = b.param(Ty::I32);
        let square = b.mul(value, value);
        let session = Session::new(Arc::new(Stored { info, panics }), options.clone());
        Ok(session.compile(b.finish(vec![square]), Arc::new(()))?.reports[0].provenance)
    }

    #[test]
    fn the_disk_serves_only_the_same_build_processor_and_options() {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { cache_dir: Some(folder.path().into()), ..Options::default() };
        assert_eq!(compile("first", false, &options).unwrap(), Provenance::Compiled);
        CACHES.iter().for_each(|cache| cache.lock().clear());
        assert_eq!(compile("second", false, &options).unwrap(), Provenance::Compiled);
        let exact = Options { compile: CompileOptions { fast_math: false, ..options.compile }, ..options.clone() };
        assert_eq!(compile("first", false, &exact).unwrap(), Provenance::Compiled);
        assert_eq!(compile("first", false, &options).unwrap(), Provenance::Disk);
    }

    #[test]
    fn a_panic_is_an_error_and_leaves_nothing_behind() {
        let error = compile("broken", true, &Options::default()).unwrap_err();
        assert!(matches!(error, Error::Internal(text) if text == "the back end is broken"));
        assert_eq!(compile("broken", false, &Options::default()).unwrap(), Provenance::Compiled);
    }
}
