//! The code cache. A task is known by a hash of its IR, which holds no name, line, address or slot value.
//!
//! A task is first compiled with its slots as constants. When it comes back with other values in some of them, it is
//! compiled once more with those slots as parameters, and from then on any values do.

use std::hash::Hash;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use fieldnote_ir::Const;
use fieldnote_passes::{Task, with_deep_stack};
use lru::LruCache;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use crate::{Code, Error, Result, Session, disk};

/// Tasks kept in memory, beyond those that a living kernel uses.
const CAPACITY: NonZero<usize> = NonZero::new(2048).unwrap();

static CACHE: LazyLock<Mutex<LruCache<u128, Vec<Variant>>>> = LazyLock::new(|| Mutex::new(LruCache::new(CAPACITY)));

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
    let context = (&session.device().info().target, &session.options().compile);
    let keys: Vec<u128> = tasks.iter().map(|task| hash((context, &task.program))).collect();
    let mut found: Vec<Option<Found>> = tasks.iter().map(|_| None).collect();
    loop {
        // One task for each key in a round: its twins then find its code, or generalise it.
        let mut missing: Vec<(usize, Bindings)> = Vec::new();
        for (position, task) in tasks.iter().enumerate() {
            if found[position].is_none() && missing.iter().all(|(other, _)| keys[*other] != keys[position]) {
                match look_up(keys[position], task) {
                    Ok(hit) => found[position] = Some(hit),
                    Err(bindings) => missing.push((position, bindings)),
                }
            }
        }
        if missing.is_empty() {
            return Ok(found.into_iter().flatten().collect());
        }
        missing.sort_by_key(|(position, _)| std::cmp::Reverse(tasks[*position].program.values.len()));
        let built =
            in_parallel(&missing, |(position, bindings)| build(session, keys[*position], &tasks[*position], bindings));
        for ((position, bindings), built) in missing.into_iter().zip(built) {
            let built = built?;
            CACHE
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
fn look_up(key: u128, task: &Task) -> std::result::Result<Found, Bindings> {
    let values = || task.slots.iter().map(|&(_, value)| value);
    let mut cache = CACHE.lock();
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

fn build(session: &Session, key: u128, task: &Task, bindings: &Bindings) -> Result<Found> {
    let (start, device, options) = (Instant::now(), session.device(), session.options());
    let key = hash((key, bindings));
    let optimized = || fieldnote_passes::optimize(task.bind(bindings), &options.compile);
    let artefact = options.cache_dir.as_ref().and_then(|folder| disk::read(folder, key));
    let stored = artefact.and_then(|artefact| device.revive(&artefact, &optimized, &options.compile).ok());
    let provenance = if stored.is_some() { Provenance::Disk } else { Provenance::Compiled };
    let compile = || {
        let compiled = device.compile(optimized(), &options.compile)?;
        if let (Some(folder), Some(artefact)) = (&options.cache_dir, &compiled.artefact) {
            // A full or read-only disk only makes the next start slower.
            disk::write(folder, key, artefact).ok();
        }
        Ok(compiled.code)
    };
    let code = match stored {
        Some(code) => code,
        None => catch_unwind(AssertUnwindSafe(compile)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Error::Internal(text.unwrap_or("a pass panicked").into()))
        })?,
    };
    Ok(Found { code, arguments: arguments(task, bindings), provenance, time: start.elapsed() })
}

/// Threads are started for the occasion, since those of a standing pool would be missing after a fork.
fn in_parallel<T: Sync, R: Send + Sync>(jobs: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let results: Vec<OnceLock<R>> = jobs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let drain = || {
        while let position = next.fetch_add(1, Relaxed)
            && position < jobs.len()
        {
            results[position].get_or_init(|| work(&jobs[position]));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..jobs.len().min(crate::host::cores()) {
            scope.spawn(|| with_deep_stack(drain));
        }
        drain();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
