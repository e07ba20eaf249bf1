//! Finds a device through EGL, and makes an OpenGL 4.5 context on it that needs no window.

use std::ffi::{CStr, c_char, c_void};

use fieldnote_runtime::{Error, Result};
use khronos_egl as egl;

const PLATFORM_DEVICE: egl::Enum = 0x313F;

type Device = *mut c_void;

pub(super) struct Egl(egl::DynamicInstance<egl::EGL1_5>);

fn failed(call: &str) -> impl FnOnce(egl::Error) -> Error {
    move |error| Error::Device(format!("{call} failed: {error}"))
}

impl Egl {
    /// The library is never unloaded, since drivers leave handlers behind.
    pub fn load() -> Result<&'static Egl> {
        // SAFETY: the library is EGL.
        let library = unsafe { egl::DynamicInstance::<egl::EGL1_5>::load_required() };
        Ok(Box::leak(Box::new(Egl(library.map_err(|error| Error::Device(format!("EGL 1.5 is missing ({error})")))?))))
    }

    /// # Safety
    /// `F` must be the type of a pointer to the function with this name.
    pub unsafe fn function<F>(&self, name: &str) -> Result<F> {
        let address = self.0.get_proc_address(name).ok_or_else(|| Error::Device(format!("the driver lacks {name}")))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }

    /// Makes a context current on this thread, on the best device for which `accept` then succeeds.
    pub fn make_current<T>(&self, accept: impl Fn() -> Result<T>) -> Result<T> {
        // SAFETY: the functions have these types, the list has the room that is stated, and EGL made the handles.
        unsafe {
            let query: unsafe extern "system" fn(i32, *mut Device, *mut i32) -> u32 =
                self.function("eglQueryDevicesEXT")?;
            let describe: unsafe extern "system" fn(Device, i32) -> *const c_char =
                self.function("eglQueryDeviceStringEXT")?;
            let (mut devices, mut count) = (vec![std::ptr::null_mut(); 64], 0);
            if query(devices.len() as i32, devices.as_mut_ptr(), &mut count) == egl::FALSE {
                return Err(Error::Device("no OpenGL driver is installed".into()));
            }
            devices.truncate(count as usize);
            let is_software = |&device: &Device| {
                let extensions = describe(device, egl::EXTENSIONS);
                !extensions.is_null()
                    && CStr::from_ptr(extensions).to_string_lossy().contains("EGL_MESA_device_software")
            };
            crate::open_best(devices, is_software, |device| {
                let display = self.0.get_platform_display(PLATFORM_DEVICE, device, &[egl::ATTRIB_NONE]);
                self.make_current_on(display.map_err(failed("eglGetPlatformDisplay"))?)?;
                accept()
            })
        }
    }

    fn make_current_on(&self, display: egl::Display) -> Result<()> {
        let egl = &self.0;
        egl.initialize(display).map_err(failed("eglInitialize"))?;
        egl.bind_api(egl::OPENGL_API).map_err(failed("eglBindAPI"))?;
        let wanted = [egl::SURFACE_TYPE, egl::PBUFFER_BIT, egl::RENDERABLE_TYPE, egl::OPENGL_BIT, egl::NONE];
        let config = egl.choose_first_config(display, &wanted).map_err(failed("eglChooseConfig"))?;
        let config = config.ok_or_else(|| Error::Unsupported("the device has no desktop OpenGL".into()))?;
        let create = |options: &[egl::Int]| {
            let version = [egl::CONTEXT_MAJOR_VERSION, 4, egl::CONTEXT_MINOR_VERSION, 5];
            egl.create_context(display, config, None, &[&version, options, &[egl::NONE]].concat())
        };
        // Unless it is asked to tell, a driver that has ended a kernel goes on as if nothing had happened.
        let context = create(&[egl::CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY, egl::LOSE_CONTEXT_ON_RESET])
            .or_else(|_| create(&[]))
            .map_err(failed("making an OpenGL 4.5 context"))?;
        egl.make_current(display, None, None, Some(context)).map_err(failed("eglMakeCurrent"))
    }
}
