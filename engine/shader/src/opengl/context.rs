//! The commands that run in an OpenGL context. All of it stays on one thread.

use std::ffi::c_void;
use std::num::NonZero;
use std::ops::Range;

use fieldnote_passes::gpu::{Bindings, Target};
use fieldnote_runtime::gpu::{Capabilities, Pipeline, lost};
use fieldnote_runtime::{Arch, Error, Result, host};
use glow::HasContext;
use rustc_hash::FxHashMap;

use super::display::Egl;

/// An address is a buffer's name times this, plus an offset.
const SPACING: u64 = 1 << 40;
/// OpenGL does not tell this limit, and drivers keep a buffer's size or a binding's offset in 32 bits.
const MAX_BUFFER: u64 = (4 << 30) - 256;
/// The size of the buffer that reads go through.
const STAGING: usize = 8 << 20;

const INT64: &str = "GL_ARB_gpu_shader_int64";
const ATOMIC_INT64: &str = "GL_NV_shader_atomic_int64";
const ATOMIC_FLOATS: [&str; 2] = ["GL_NV_shader_atomic_float", "GL_NV_shader_atomic_float64"];

/// The commands that glow has only with offsets of 32 bits, or not at all.
struct Calls {
    storage: unsafe extern "system" fn(u32, isize, *const c_void, u32),
    map: unsafe extern "system" fn(u32, isize, isize, u32) -> *mut c_void,
    clear: unsafe extern "system" fn(u32, u32, isize, isize, u32, u32, *const c_void),
    write: unsafe extern "system" fn(u32, isize, isize, *const u8),
    read: unsafe extern "system" fn(u32, isize, isize, *mut u8),
    copy: unsafe extern "system" fn(u32, u32, isize, isize, isize),
    bind: unsafe extern "system" fn(u32, u32, u32, isize, isize),
    reset_status: unsafe extern "system" fn() -> u32,
}

pub(super) struct Context {
    gl: glow::Context,
    calls: Calls,
    staging: u32,
    /// Where each program takes its arguments.
    locations: FxHashMap<Pipeline, glow::UniformLocation>,
}

fn split(address: u64) -> (u32, isize) {
    ((address / SPACING) as u32, (address % SPACING) as isize)
}

fn program_of(pipeline: Pipeline) -> glow::Program {
    glow::NativeProgram(NonZero::new(pipeline as u32).expect("a program has a name"))
}

impl Context {
    pub fn new() -> Result<Context> {
        let egl = Egl::load()?;
        // SAFETY: the context is current, and the functions have these types.
        egl.make_current(|| unsafe {
            let gl = glow::Context::from_loader_function(|name| egl.function(name).unwrap_or(std::ptr::null()));
            if !gl.supported_extensions().contains(INT64) {
                return Err(Error::Unsupported(format!("{} lacks {INT64}", gl.get_parameter_string(glow::RENDERER))));
            }
            let calls = Calls {
                storage: egl.function("glNamedBufferStorage")?,
                map: egl.function("glMapNamedBufferRange")?,
                clear: egl.function("glClearNamedBufferSubData")?,
                write: egl.function("glNamedBufferSubData")?,
                read: egl.function("glGetNamedBufferSubData")?,
                copy: egl.function("glCopyNamedBufferSubData")?,
                bind: egl.function("glBindBufferRange")?,
                reset_status: egl.function("glGetGraphicsResetStatus")?,
            };
            let mut context = Context { gl, calls, staging: 0, locations: FxHashMap::default() };
            context.staging = split(context.pin(STAGING as u64, glow::MAP_READ_BIT)?).0;
            Ok(context)
        })
    }

    /// Also returns the extensions that shaders are to enable.
    pub fn capabilities(&self) -> Result<(Capabilities, Vec<&'static str>)> {
        const GPU_MEMORY_KIB: u32 = 0x9047;
        let (gl, has) = (&self.gl, |name: &str| self.gl.supported_extensions().contains(name));
        // SAFETY: the context is current.
        unsafe {
            let (name, limit) = (gl.get_parameter_string(glow::RENDERER), |name| gl.get_parameter_i64(name) as u64);
            let is_software = ["llvmpipe", "softpipe"].iter().any(|driver| name.contains(driver));
            let count =
                limit(glow::MAX_COMPUTE_SHADER_STORAGE_BLOCKS).min(limit(glow::MAX_SHADER_STORAGE_BUFFER_BINDINGS));
            let target = Target {
                is_shader: true,
                is_software,
                f64: true,
                small_accesses: false,
                atomics_64: has(ATOMIC_INT64),
                float_atomics: ATOMIC_FLOATS.map(has),
                bindings: Some(Bindings {
                    count: count as usize,
                    bytes: 1 << limit(glow::MAX_SHADER_STORAGE_BLOCK_SIZE).ilog2().min(30),
                }),
                resident_groups: crate::resident_groups(is_software),
                max_groups: gl.get_parameter_indexed_i32(glow::MAX_COMPUTE_WORK_GROUP_COUNT, 0) as u32,
                max_group_size: limit(glow::MAX_COMPUTE_WORK_GROUP_INVOCATIONS) as u32,
                shared_bytes: limit(glow::MAX_COMPUTE_SHARED_MEMORY_SIZE) as u32,
            };
            let own_bytes = if has("GL_NVX_gpu_memory_info") { limit(GPU_MEMORY_KIB) << 10 } else { 0 };
            let extensions: Vec<_> =
                [INT64, ATOMIC_INT64].into_iter().chain(ATOMIC_FLOATS).filter(|name| has(name)).collect();
            let capabilities = Capabilities {
                arch: Arch::OpenGl,
                name,
                driver: gl.get_parameter_string(glow::VERSION),
                dialect: extensions.join(" "),
                memory_bytes: if own_bytes > 0 { own_bytes } else { host::memory_bytes() },
                max_buffer_bytes: MAX_BUFFER,
                max_argument_bytes: 4 * limit(glow::MAX_COMPUTE_UNIFORM_COMPONENTS) as usize,
                target,
            };
            self.check("glGet").map(|()| (capabilities, extensions))
        }
    }

    fn check(&self, call: &str) -> Result<()> {
        // SAFETY: the context is current.
        match unsafe { self.gl.get_error() } {
            glow::NO_ERROR => Ok(()),
            glow::CONTEXT_LOST => Err(lost(format!("{call} failed"))),
            glow::OUT_OF_MEMORY => Err(Error::Device(format!("{call} ran out of memory"))),
            error => Err(Error::Device(format!("{call} failed with error {error:#06x}"))),
        }
    }

    /// As `check`, after a call that has waited for the device. Only asking is sure to show a reset.
    fn check_wait(&self, call: &str) -> Result<()> {
        // SAFETY: the context is current.
        match unsafe { (self.calls.reset_status)() } {
            glow::NO_ERROR => self.check(call),
            _ => Err(lost("the driver has reset it")),
        }
    }

    fn create(&self, bytes: u64, flags: u32) -> Result<Option<u64>> {
        // SAFETY: the context is current, and the storage starts with no data.
        unsafe {
            let buffer = self.gl.create_named_buffer().map_err(Error::Device)?;
            (self.calls.storage)(buffer.0.get(), bytes as isize, std::ptr::null(), flags);
            match self.gl.get_error() {
                glow::NO_ERROR => Ok(Some(u64::from(buffer.0.get()) * SPACING)),
                error => {
                    self.gl.delete_buffer(buffer);
                    let failure = Error::Device(format!("glNamedBufferStorage failed with error {error:#06x}"));
                    if error == glow::OUT_OF_MEMORY { Ok(None) } else { Err(failure) }
                }
            }
        }
    }

    /// Makes a buffer in the host's memory.
    fn pin(&self, bytes: u64, flags: u32) -> Result<u64> {
        let address = self.create(bytes, flags | glow::CLIENT_STORAGE_BIT)?;
        address.ok_or_else(|| Error::Device("there is no free memory to pin".into()))
    }

    pub fn reserve(&self, bytes: u64) -> Result<Option<u64>> {
        self.create(bytes, glow::DYNAMIC_STORAGE_BIT)
    }

    pub fn release(&self, address: u64) -> Result<()> {
        let buffer = glow::NativeBuffer(NonZero::new(split(address).0).expect("a buffer has a name"));
        // SAFETY: the context is current, and the driver keeps the buffer for the commands that still use it.
        unsafe { self.gl.delete_buffer(buffer) };
        self.check("glDeleteBuffers")
    }

    /// Returns the word's address on the device and on the host.
    pub fn signal(&self) -> Result<(u64, usize)> {
        let mapped = glow::MAP_WRITE_BIT | glow::MAP_PERSISTENT_BIT | glow::MAP_COHERENT_BIT;
        let address = self.pin(4, mapped)?;
        // SAFETY: the buffer was made for this mapping.
        let pointer = unsafe { (self.calls.map)(split(address).0, 0, 4, mapped) };
        self.check("glMapNamedBufferRange").map(|()| (address, pointer as usize))
    }

    pub fn clear(&self, range: Range<u64>) -> Result<()> {
        let ((buffer, offset), bytes) = (split(range.start), (range.end - range.start) as isize);
        // SAFETY: no data means zeros, and the driver checks the range.
        unsafe {
            (self.calls.clear)(
                buffer,
                glow::R32UI,
                offset,
                bytes,
                glow::RED_INTEGER,
                glow::UNSIGNED_INT,
                std::ptr::null(),
            )
        };
        self.check("glClearNamedBufferSubData")
    }

    pub fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        let (buffer, offset) = split(address);
        // SAFETY: the slice has this length, and the driver checks the range.
        unsafe { (self.calls.write)(buffer, offset, from.len() as isize, from.as_ptr()) };
        self.check("glNamedBufferSubData")
    }

    /// NVIDIA's driver moves a buffer that the host reads out of the device's memory, so only a copy is read.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let (buffer, start) = split(address);
        for (chunk, offset) in into.chunks_mut(STAGING).zip((start..).step_by(STAGING)) {
            // SAFETY: the slice has this length, and the driver checks the ranges.
            unsafe {
                (self.calls.copy)(buffer, self.staging, offset, 0, chunk.len() as isize);
                (self.calls.read)(self.staging, 0, chunk.len() as isize, chunk.as_mut_ptr());
            }
        }
        self.check_wait("glGetNamedBufferSubData")
    }

    pub fn load(&mut self, source: &str) -> Result<Pipeline> {
        let gl = &self.gl;
        // SAFETY: the context is current, and each object is made here.
        unsafe {
            let (shader, program) = (
                gl.create_shader(glow::COMPUTE_SHADER).map_err(Error::Device)?,
                gl.create_program().map_err(Error::Device)?,
            );
            gl.shader_source(shader, source);
            gl.compile_shader(shader);
            gl.attach_shader(program, shader);
            gl.link_program(program);
            let log = (!gl.get_program_link_status(program))
                .then(|| gl.get_shader_info_log(shader) + &gl.get_program_info_log(program));
            gl.detach_shader(program, shader);
            gl.delete_shader(shader);
            if let Some(log) = log {
                gl.delete_program(program);
                return Err(Error::Device(format!("the OpenGL driver refused a shader: {}", log.trim())));
            }
            let pipeline = program.0.get().into();
            self.locations.extend(gl.get_uniform_location(program, "arguments").map(|location| (pipeline, location)));
            self.check("glLinkProgram").map(|()| pipeline)
        }
    }

    pub fn unload(&mut self, pipeline: Pipeline) -> Result<()> {
        self.locations.remove(&pipeline);
        // SAFETY: the context is current, and the driver keeps the program for the commands that still use it.
        unsafe { self.gl.delete_program(program_of(pipeline)) };
        self.check("glDeleteProgram")
    }

    /// `arguments` fills whole vectors of four. With `flush`, the device starts at once.
    pub fn dispatch(
        &self,
        pipeline: Pipeline,
        arguments: &[u32],
        bindings: &[Range<u64>],
        groups: u32,
        flush: bool,
    ) -> Result<()> {
        let gl = &self.gl;
        // SAFETY: the context is current, the driver checks the ranges, and kernels stay inside their arrays.
        unsafe {
            gl.use_program(Some(program_of(pipeline)));
            gl.uniform_4_u32_slice(self.locations.get(&pipeline), arguments);
            for (number, range) in (0..).zip(bindings) {
                let (buffer, offset) = split(range.start);
                (self.calls.bind)(
                    glow::SHADER_STORAGE_BUFFER,
                    number,
                    buffer,
                    offset,
                    (range.end - range.start) as isize,
                );
            }
            self.check("binding a kernel's arguments")?;
            gl.dispatch_compute(groups, 1, 1);
            gl.memory_barrier(glow::SHADER_STORAGE_BARRIER_BIT | glow::BUFFER_UPDATE_BARRIER_BIT);
            if flush {
                gl.flush();
            }
        }
        self.check("glDispatchCompute")
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the context is current.
        unsafe { self.gl.finish() };
        self.check_wait("glFinish")
    }
}
