//! An OpenGL 4.5 context with no window, and the commands that run in it. All of it stays on one thread.

use std::ffi::c_void;
use std::num::NonZero;
use std::ops::Range;

use fieldnote_passes::gpu::{Bindings, Target};
use fieldnote_runtime::gpu::{Capabilities, Pipeline};
use fieldnote_runtime::{Arch, Error, Result, host};
use glow::HasContext;
use khronos_egl as egl;
use rustc_hash::FxHashMap;

/// An address is a buffer's name times this, plus an offset.
const SPACING: u64 = 1 << 40;

const INT64: &str = "GL_ARB_gpu_shader_int64";
const ATOMIC_INT64: &str = "GL_NV_shader_atomic_int64";
const ATOMIC_FLOATS: [&str; 2] = ["GL_NV_shader_atomic_float", "GL_NV_shader_atomic_float64"];

type Egl = egl::DynamicInstance<egl::EGL1_5>;

/// The buffer commands, which glow has only with offsets of 32 bits, or not at all.
struct BufferCalls {
    storage: unsafe extern "system" fn(u32, isize, *const c_void, u32),
    map: unsafe extern "system" fn(u32, isize, isize, u32) -> *mut c_void,
    clear: unsafe extern "system" fn(u32, u32, isize, isize, u32, u32, *const c_void),
    write: unsafe extern "system" fn(u32, isize, isize, *const u8),
    read: unsafe extern "system" fn(u32, isize, isize, *mut u8),
    bind: unsafe extern "system" fn(u32, u32, u32, isize, isize),
}

pub(super) struct Context {
    gl: glow::Context,
    buffers: BufferCalls,
    /// Where each program takes its arguments.
    locations: FxHashMap<Pipeline, glow::UniformLocation>,
}

fn failed(call: &str) -> impl FnOnce(egl::Error) -> Error {
    move |error| Error::Device(format!("{call} failed: {error}"))
}

/// # Safety
/// `F` must be the type of a pointer to the function with this name.
unsafe fn function<F>(egl: &Egl, name: &str) -> Result<F> {
    let address = egl.get_proc_address(name).ok_or_else(|| Error::Device(format!("the driver lacks {name}")))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Makes a context current on this thread.
fn make_current(egl: &Egl) -> Result<()> {
    const PLATFORM_DEVICE: egl::Enum = 0x313F;
    // SAFETY: the functions have these types, the list has the room that is stated, and EGL made the handles.
    let display = unsafe {
        let query: unsafe extern "system" fn(i32, *mut *mut c_void, *mut i32) -> u32 =
            function(egl, "eglQueryDevicesEXT")?;
        let describe: unsafe extern "system" fn(*mut c_void, i32) -> *const std::ffi::c_char =
            function(egl, "eglQueryDeviceStringEXT")?;
        let (mut devices, mut count) = (vec![std::ptr::null_mut(); 64], 0);
        if query(devices.len() as i32, devices.as_mut_ptr(), &mut count) == egl::FALSE {
            return Err(Error::Device("no OpenGL driver is installed".into()));
        }
        devices.truncate(count as usize);
        let is_software = |&device: &*mut c_void| {
            let extensions = describe(device, egl::EXTENSIONS);
            !extensions.is_null()
                && std::ffi::CStr::from_ptr(extensions).to_string_lossy().contains("EGL_MESA_device_software")
        };
        let device = crate::choose(devices, is_software).map_err(Error::Device)?;
        egl.get_platform_display(PLATFORM_DEVICE, device, &[egl::ATTRIB_NONE])
            .map_err(failed("eglGetPlatformDisplay"))?
    };
    egl.initialize(display).map_err(failed("eglInitialize"))?;
    egl.bind_api(egl::OPENGL_API).map_err(failed("eglBindAPI"))?;
    let wanted = [egl::SURFACE_TYPE, egl::PBUFFER_BIT, egl::RENDERABLE_TYPE, egl::OPENGL_BIT, egl::NONE];
    let config = egl.choose_first_config(display, &wanted).map_err(failed("eglChooseConfig"))?;
    let config = config.ok_or_else(|| Error::Device("the device has no desktop OpenGL".into()))?;
    let version = [egl::CONTEXT_MAJOR_VERSION, 4, egl::CONTEXT_MINOR_VERSION, 5, egl::NONE];
    let context =
        egl.create_context(display, config, None, &version).map_err(failed("making an OpenGL 4.5 context"))?;
    egl.make_current(display, None, None, Some(context)).map_err(failed("eglMakeCurrent"))
}

fn split(address: u64) -> (u32, isize) {
    ((address / SPACING) as u32, (address % SPACING) as isize)
}

fn program_of(pipeline: Pipeline) -> glow::Program {
    glow::NativeProgram(NonZero::new(pipeline as u32).expect("a program has a name"))
}

impl Context {
    pub fn new() -> Result<Context> {
        // SAFETY: the library is EGL and stays loaded, the context is current, and the functions have these types.
        unsafe {
            let egl = Egl::load_required().map_err(|error| Error::Device(format!("EGL 1.5 is missing ({error})")))?;
            let egl = Box::leak(Box::new(egl));
            make_current(egl)?;
            let gl = glow::Context::from_loader_function(|name| function(egl, name).unwrap_or(std::ptr::null()));
            let buffers = BufferCalls {
                storage: function(egl, "glNamedBufferStorage")?,
                map: function(egl, "glMapNamedBufferRange")?,
                clear: function(egl, "glClearNamedBufferSubData")?,
                write: function(egl, "glNamedBufferSubData")?,
                read: function(egl, "glGetNamedBufferSubData")?,
                bind: function(egl, "glBindBufferRange")?,
            };
            Ok(Context { gl, buffers, locations: FxHashMap::default() })
        }
    }

    /// Also returns the extensions that shaders are to enable.
    pub fn capabilities(&self) -> Result<(Capabilities, Vec<&'static str>)> {
        const GPU_MEMORY_KIB: u32 = 0x9047;
        let (gl, has) = (&self.gl, |name: &str| self.gl.supported_extensions().contains(name));
        // SAFETY: the context is current.
        unsafe {
            let (name, limit) = (gl.get_parameter_string(glow::RENDERER), |name| gl.get_parameter_i64(name) as u64);
            if !has(INT64) {
                return Err(Error::Device(format!("{name} lacks {INT64}")));
            }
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
            };
            let own_bytes = if has("GL_NVX_gpu_memory_info") { limit(GPU_MEMORY_KIB) << 10 } else { 0 };
            let extensions: Vec<_> =
                [INT64, ATOMIC_INT64].into_iter().chain(ATOMIC_FLOATS).filter(|name| has(name)).collect();
            let driver = gl.get_parameter_string(glow::VERSION);
            // OpenGL does not tell this limit. Mesa keeps a buffer's size in 32 bits.
            let max_buffer_bytes = if driver.contains("Mesa") { (4 << 30) - 256 } else { SPACING / 2 };
            let capabilities = Capabilities {
                arch: Arch::OpenGl,
                name,
                driver,
                dialect: extensions.join(" "),
                memory_bytes: if own_bytes > 0 { own_bytes } else { host::memory_bytes() },
                max_buffer_bytes,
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
            glow::OUT_OF_MEMORY => Err(Error::Device(format!("{call} ran out of memory"))),
            error => Err(Error::Device(format!("{call} failed with error {error:#06x}"))),
        }
    }

    fn create(&self, bytes: u64, flags: u32) -> Result<Option<u64>> {
        // SAFETY: the context is current, and the storage starts with no data.
        unsafe {
            let buffer = self.gl.create_named_buffer().map_err(Error::Device)?;
            (self.buffers.storage)(buffer.0.get(), bytes as isize, std::ptr::null(), flags);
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
        let address = self.create(4, mapped | glow::CLIENT_STORAGE_BIT)?;
        let address = address.ok_or_else(|| Error::Device("there is no free memory to pin".into()))?;
        // SAFETY: the buffer was made for this mapping.
        let pointer = unsafe { (self.buffers.map)(split(address).0, 0, 4, mapped) };
        self.check("glMapNamedBufferRange").map(|()| (address, pointer as usize))
    }

    pub fn clear(&self, range: Range<u64>) -> Result<()> {
        let ((buffer, offset), bytes) = (split(range.start), (range.end - range.start) as isize);
        // SAFETY: no data means zeros, and the driver checks the range.
        unsafe {
            (self.buffers.clear)(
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
        unsafe { (self.buffers.write)(buffer, offset, from.len() as isize, from.as_ptr()) };
        self.check("glNamedBufferSubData")
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let (buffer, offset) = split(address);
        // SAFETY: the slice has this length, and the driver checks the range.
        unsafe { (self.buffers.read)(buffer, offset, into.len() as isize, into.as_mut_ptr()) };
        self.check("glGetNamedBufferSubData")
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
                (self.buffers.bind)(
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
        self.check("glFinish")
    }
}
