//! Opens the back ends, and describes their devices.

use std::sync::{Arc, LazyLock};

use fieldnote_frontend::fail;
use fieldnote_frontend::session::raise;
use fieldnote_runtime::gpu::Gpu;
use fieldnote_runtime::{Arch, Device};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The device of a back end, which is opened once and kept, or `None` for the CPU.
fn open_gpu(name: &str) -> PyResult<Option<&'static Gpu>> {
    let opened = match Arch::ALL.into_iter().find(|arch| arch.name() == name) {
        Some(Arch::Cpu) => return Ok(None),
        Some(Arch::Cuda) => fieldnote_llvm::cuda::open(),
        Some(Arch::Vulkan) => fieldnote_shader::vulkan::open(),
        Some(Arch::OpenGl) => fieldnote_shader::opengl::open(),
        None => fail!(TaichiRuntimeError, "fieldnote has no {name} back end"),
    };
    opened.map(Some).map_err(raise)
}

pub fn open(name: &str) -> PyResult<Arc<dyn Device>> {
    static CPU: LazyLock<Arc<dyn Device>> = LazyLock::new(|| Arc::new(fieldnote_llvm::Cpu::default()));
    Ok(open_gpu(name)?.map_or_else(|| CPU.clone(), |gpu| Arc::new(gpu)))
}

/// What a back end's device is and can do. Raises, with the reason, if there is none.
#[pyfunction]
fn describe_device<'py>(py: Python<'py>, arch: &str) -> PyResult<Bound<'py, PyDict>> {
    let (device, facts) = (open(arch)?, PyDict::new(py));
    facts.set_item("name", &device.info().name)?;
    facts.set_item("memory_bytes", device.info().memory_bytes)?;
    if let Some(gpu) = open_gpu(arch)? {
        let (capabilities, target) = (gpu.capabilities(), &gpu.capabilities().target);
        facts.set_item("driver", &capabilities.driver)?;
        facts.set_item("is_software", target.is_software)?;
        facts.set_item("reserved_bytes", gpu.reserved_bytes().map_err(raise)?)?;
        facts.set_item("pipelines", gpu.pipelines())?;
        facts.set_item("block", (target.max_group_size, target.shared_bytes))?;
        facts.set_item("max_buffer_bytes", capabilities.max_buffer_bytes.min(capabilities.memory_bytes))?;
        facts.set_item("max_argument_bytes", capabilities.max_argument_bytes)?;
        facts.set_item("bindings", target.bindings.map(|bindings| (bindings.count, bindings.bytes)))?;
        facts.set_item("f64", target.f64)?;
        let [f32, f64] = target.float_atomics;
        let atomics = [("i32", true), ("i64", target.atomics_64), ("f32", f32), ("f64", f64)];
        facts.set_item("native_atomics", Vec::from_iter(atomics.into_iter().filter(|it| it.1).map(|it| it.0)))?;
    }
    Ok(facts)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(describe_device, module)?)
}
