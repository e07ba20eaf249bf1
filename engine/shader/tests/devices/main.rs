//! Tests of the GPU lowering and of the shader back ends. They need a Vulkan and an OpenGL driver, and Mesa's will do.

use std::sync::Arc;

use fieldnote_ir::Ty;
use fieldnote_passes::gpu::{Bindings, Kernel, Target};
use fieldnote_runtime::gpu::{Capabilities, Gpu, Simulator};
use fieldnote_runtime::{Arch, Device};
use fieldnote_testing::{check_maths, compare_with_interpreter, seeds};
use parking_lot::{Mutex, MutexGuard};

fn simulated(target: Target) -> Arc<dyn Device> {
    let capabilities = Capabilities {
        arch: Arch::Vulkan,
        name: "simulator".into(),
        driver: String::new(),
        // Compiled code belongs to one device, so the cache must tell each simulator from the others.
        dialect: format!("{:?}", std::thread::current().id()),
        memory_bytes: 1 << 30,
        max_buffer_bytes: 1 << 30,
        max_argument_bytes: 4096,
        target: Target { is_shader: true, f64: true, resident_groups: 3, max_groups: 2, max_group_size: 256, ..target },
    };
    let translate = |kernel: &Kernel| {
        // GLSL cannot add to these atomically, or exchange them.
        assert!(kernel.bindings.iter().all(|binding| binding.ty != Ty::U64));
        Ok(Vec::new())
    };
    Arc::new(Simulator::open(capabilities, translate).unwrap())
}

/// A device has one mailbox, so tests take turns.
fn real(open: fn() -> fieldnote_runtime::Result<&'static Gpu>) -> (Arc<dyn Device>, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    (Arc::new(open().unwrap()), TURN.lock())
}

#[test]
fn the_lowering_for_rich_hardware_keeps_the_meaning() {
    let target = Target { small_accesses: true, atomics_64: true, float_atomics: [true; 2], ..Target::default() };
    compare_with_interpreter(simulated(target), seeds(0..100));
}

#[test]
fn the_lowering_for_poor_hardware_keeps_the_meaning() {
    compare_with_interpreter(simulated(Target::default()), seeds(100..200));
}

#[test]
fn the_lowering_for_bindings_keeps_the_meaning() {
    let target = Target { bindings: Some(Bindings { count: 64, bytes: 1 << 24 }), ..Target::default() };
    compare_with_interpreter(simulated(target), seeds(200..300));
}

#[test]
fn the_lowering_for_bindings_with_wide_atomics_keeps_the_meaning() {
    let bindings = Some(Bindings { count: 64, bytes: 1 << 24 });
    let target = Target { bindings, atomics_64: true, float_atomics: [true; 2], ..Target::default() };
    compare_with_interpreter(simulated(target), seeds(300..360));
}

#[test]
fn vulkan_agrees_with_the_interpreter() {
    let (device, _turn) = real(fieldnote_shader::vulkan::open);
    compare_with_interpreter(device, seeds(0..40));
}

#[test]
fn opengl_agrees_with_the_interpreter() {
    let (device, _turn) = real(fieldnote_shader::opengl::open);
    compare_with_interpreter(device, seeds(40..80));
}

#[test]
fn vulkan_maths_is_accurate() {
    let (device, _turn) = real(fieldnote_shader::vulkan::open);
    check_maths(device);
}

#[test]
fn opengl_maths_is_accurate() {
    let (device, _turn) = real(fieldnote_shader::opengl::open);
    check_maths(device);
}
