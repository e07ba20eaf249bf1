//! Starts and stops the engine, and joins the language to the runtime.

mod buffer;
mod dlpack;
mod fork;
mod gradient;
mod kernel;
mod launch;
mod reports;
mod signature;
mod transfer;

use std::path::PathBuf;

use fieldnote_frontend::objects::DataType;
use fieldnote_frontend::session::{self, Engine, raise};
use fieldnote_frontend::{defaults, storage};
use fieldnote_runtime::{CompileOptions, Options, Reports, Session};
use pyo3::prelude::*;

/// The attributes of `ti.cfg` that the engine acts on.
#[derive(FromPyObject)]
struct Config<'py> {
    default_fp: Bound<'py, DataType>,
    default_ip: Bound<'py, DataType>,
    debug: bool,
    print_ir: bool,
    kernel_profiler: bool,
    check_out_of_bound: bool,
    fast_math: bool,
    random_seed: i128,
    cpu_max_num_threads: usize,
    offline_cache: bool,
    #[pyo3(attribute("device_memory_GB"))]
    device_memory_gb: f64,
    device_memory_fraction: f64,
    offline_cache_file_path: PathBuf,
}

/// Makes a new session. Living fields move to its device.
#[pyfunction]
fn start(py: Python, arch: &str, config: Config) -> PyResult<()> {
    sync(py)?;
    let device = crate::devices::open(arch)?;
    let caps =
        [config.device_memory_gb * 2f64.powi(30), config.device_memory_fraction * device.info().memory_bytes as f64];
    let options = Options {
        compile: CompileOptions { check_bounds: config.check_out_of_bound, fast_math: config.fast_math },
        random_seed: config.random_seed as u64,
        threads: Some(config.cpu_max_num_threads.max(1)),
        memory_limit: caps.into_iter().filter(|&cap| cap > 0.0 && !device.info().is_host).map(|cap| cap as u64).min(),
        cache_dir: config.offline_cache.then_some(config.offline_cache_file_path),
    };
    let (session, living) = (Session::new(device, options), storage::living());
    let move_to =
        |session: &Session| living.iter().filter_map(|it| it.allocated()).try_for_each(|it| session.adopt(it));
    if let Err(error) = move_to(&session) {
        session::existing().map(|old| move_to(&old.session));
        return Err(raise(error));
    }
    defaults::set(config.default_fp.get().0.resolve(), config.default_ip.get().0.resolve());
    let Config { debug, print_ir, kernel_profiler: profile, .. } = config;
    session::replace(Some(Engine { session, debug, print_ir, profile, generation: session::next_generation() }));
    Ok(())
}

/// Ends the session and frees every field.
#[pyfunction]
fn stop(py: Python) -> PyResult<()> {
    let pending = sync(py);
    storage::living().iter().for_each(|storage| storage.free());
    session::replace(None);
    defaults::set(fieldnote_ir::Ty::F32, fieldnote_ir::Ty::I32);
    pending
}

/// Waits until all kernels have finished, and raises the fault that one of them met.
#[pyfunction]
fn sync(py: Python) -> PyResult<()> {
    let Some(engine) = session::existing().filter(|engine| !engine.session.device().info().is_host) else {
        return Ok(());
    };
    let mut reports = Reports::default();
    py.detach(|| engine.session.sync(&mut reports)).map_err(raise)?;
    reports::deliver(py, reports)
}

#[pyfunction]
fn cpu_count() -> usize {
    fieldnote_runtime::host::cores()
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    fieldnote_frontend::objects::register(module)?;
    module.add_class::<kernel::Kernel>()?;
    module.add_class::<kernel::BoundKernel>()?;
    module.add_function(wrap_pyfunction!(kernel::kernel_times, module)?)?;
    module.add_function(wrap_pyfunction!(start, module)?)?;
    module.add_function(wrap_pyfunction!(stop, module)?)?;
    module.add_function(wrap_pyfunction!(sync, module)?)?;
    module.add_function(wrap_pyfunction!(cpu_count, module)?)?;
    fieldnote_runtime::build_id();
    fork::register(module.py())?;
    gradient::register(module)?;
    transfer::register(module)
}
