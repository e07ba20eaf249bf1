//! Opens a Vulkan 1.2 device, and makes its pipelines.

mod module;
mod queue;
mod writer;

use std::ffi::{CStr, c_void};

use ash::vk::{self, Handle};
use fieldnote_passes::gpu::{Kernel, Target};
use fieldnote_runtime::gpu::{self, Capabilities, Compiler, Gpu, Pipeline, lost, validates};
use fieldnote_runtime::{Arch, Error, Result, host};
use parking_lot::Mutex;

use module::Dialect;

/// The device, which is opened at the first call, or the reason why there is none.
pub fn open() -> Result<&'static Gpu> {
    // SAFETY: each call gets handles that earlier ones made, and structures that outlive it.
    gpu::open(Arch::Vulkan, || unsafe { connect() })
}

/// What the validation layer has said since the last check.
static COMPLAINTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

unsafe extern "system" fn on_complaint(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data.
    COMPLAINTS.lock().extend(unsafe { (*data).message_as_c_str() }.map(|text| text.to_string_lossy().into_owned()));
    vk::FALSE
}

fn checked<T>(call: &str, outcome: ash::prelude::VkResult<T>) -> Result<T> {
    let complaints = std::mem::take(&mut *COMPLAINTS.lock());
    if !complaints.is_empty() {
        return Err(Error::Device(format!("Vulkan's validation layer says: {}", complaints.join("\n"))));
    }
    outcome.map_err(|error| match error {
        vk::Result::ERROR_DEVICE_LOST => lost(format!("{call} failed")),
        _ => Error::Device(format!("{call} failed: {error}")),
    })
}

unsafe fn create_instance() -> Result<ash::Instance> {
    // SAFETY: as in `open`. The library stays loaded, since the entry is never dropped.
    unsafe {
        let entry =
            ash::Entry::load().map_err(|error| Error::Device(format!("the Vulkan loader is missing ({error})")))?;
        let entry = Box::leak(Box::new(entry));
        let application =
            vk::ApplicationInfo::default().application_name(c"fieldnote").api_version(vk::API_VERSION_1_2);
        let (layers, extensions) = ([c"VK_LAYER_KHRONOS_validation".as_ptr()], [ash::ext::debug_utils::NAME.as_ptr()]);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        if validates() {
            info = info.enabled_layer_names(&layers).enabled_extension_names(&extensions);
        }
        let instance = match entry.create_instance(&info, None) {
            Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => {
                return Err(Error::Device("no Vulkan driver is installed".into()));
            }
            outcome => checked("vkCreateInstance", outcome)?,
        };
        if validates() {
            use vk::{DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind};
            let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
                .message_severity(Severity::WARNING | Severity::ERROR)
                .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
                .pfn_user_callback(Some(on_complaint));
            let messenger =
                ash::ext::debug_utils::Instance::new(entry, &instance).create_debug_utils_messenger(&info, None);
            checked("vkCreateDebugUtilsMessengerEXT", messenger)?;
        }
        Ok(instance)
    }
}

fn owned<E>(name: std::result::Result<&CStr, E>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

unsafe fn has_extension(instance: &ash::Instance, physical: vk::PhysicalDevice, name: &CStr) -> Result<bool> {
    // SAFETY: as in `open`.
    let extensions = unsafe { instance.enumerate_device_extension_properties(physical) };
    let extensions = checked("vkEnumerateDeviceExtensionProperties", extensions)?;
    Ok(extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(name)))
}

/// Makes a device with those features that kernels can use, and returns it with the family of its one queue.
unsafe fn create_device(
    instance: &ash::Instance,
    physical: vk::PhysicalDevice,
    name: &str,
    target: &mut Target,
) -> Result<(ash::Device, u32)> {
    // SAFETY: as in `open`.
    unsafe {
        let float_extension = ash::ext::shader_atomic_float::NAME;
        let has_floats = has_extension(instance, physical, float_extension)?;
        let (mut v11, mut v12) =
            (vk::PhysicalDeviceVulkan11Features::default(), vk::PhysicalDeviceVulkan12Features::default());
        let mut floats = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT::default();
        let mut features = vk::PhysicalDeviceFeatures2::default().push_next(&mut v11).push_next(&mut v12);
        if has_floats {
            features = features.push_next(&mut floats);
        }
        instance.get_physical_device_features2(physical, &mut features);
        let v10 = features.features;
        for (feature, present) in
            [("bufferDeviceAddress", v12.buffer_device_address), ("shaderInt64", v10.shader_int64)]
        {
            if present == vk::FALSE {
                return Err(Error::Unsupported(format!("{name} lacks the feature {feature}")));
            }
        }
        let small =
            [v10.shader_int16, v11.storage_buffer16_bit_access, v12.shader_int8, v12.storage_buffer8_bit_access]
                == [vk::TRUE; 4];
        target.small_accesses = small;
        target.f64 = v10.shader_float64 == vk::TRUE;
        target.atomics_64 = v12.shader_buffer_int64_atomics == vk::TRUE;
        target.float_atomics =
            [floats.shader_buffer_float32_atomic_add, floats.shader_buffer_float64_atomic_add].map(|it| it == vk::TRUE);

        let v10 =
            vk::PhysicalDeviceFeatures::default().shader_int64(true).shader_float64(target.f64).shader_int16(small);
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(small);
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
            .buffer_device_address(true)
            .shader_int8(small)
            .storage_buffer8_bit_access(small)
            .shader_buffer_int64_atomics(target.atomics_64);
        floats.p_next = std::ptr::null_mut();
        let families = instance.get_physical_device_queue_family_properties(physical);
        // A queue that cannot draw runs beside the desktop's, and drivers give its kernels more time.
        let has = |number: usize, flag| families[number].queue_flags.contains(flag);
        let family = (0..families.len())
            .filter(|&number| has(number, vk::QueueFlags::COMPUTE))
            .min_by_key(|&number| has(number, vk::QueueFlags::GRAPHICS));
        let family = family.ok_or_else(|| Error::Unsupported(format!("{name} has no compute queue")))? as u32;
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[0.5])];
        let mut info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_features(&v10)
            .push_next(&mut v11)
            .push_next(&mut v12);
        let wanted = [float_extension.as_ptr()];
        if has_floats {
            info = info.enabled_extension_names(&wanted).push_next(&mut floats);
        }
        Ok((checked("vkCreateDevice", instance.create_device(physical, &info, None))?, family))
    }
}

unsafe fn connect() -> Result<&'static Gpu> {
    use vk::PhysicalDeviceType as Kind;
    // SAFETY: as in `open`.
    unsafe {
        let instance = create_instance()?;
        let order = [Kind::DISCRETE_GPU, Kind::INTEGRATED_GPU, Kind::VIRTUAL_GPU, Kind::OTHER, Kind::CPU];
        crate::open_best(
            checked("vkEnumeratePhysicalDevices", instance.enumerate_physical_devices())?,
            |&device| order.iter().position(|&it| it == instance.get_physical_device_properties(device).device_type),
            |device| connect_to(&instance, device),
        )
    }
}

unsafe fn connect_to(instance: &ash::Instance, physical: vk::PhysicalDevice) -> Result<&'static Gpu> {
    // SAFETY: as in `open`.
    unsafe {
        let v10 = instance.get_physical_device_properties(physical);
        let (name, is_software) = (owned(v10.device_name_as_c_str()), v10.device_type == vk::PhysicalDeviceType::CPU);
        if v10.api_version < vk::API_VERSION_1_2 {
            return Err(Error::Unsupported(format!("{name} has no Vulkan 1.2")));
        }
        let (mut v11, mut v12) =
            (vk::PhysicalDeviceVulkan11Properties::default(), vk::PhysicalDeviceVulkan12Properties::default());
        let mut buffers = vk::PhysicalDeviceMaintenance4Properties::default().max_buffer_size(u64::MAX);
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
        if has_extension(instance, physical, ash::khr::maintenance4::NAME)? {
            properties = properties.push_next(&mut buffers);
        }
        instance.get_physical_device_properties2(physical, &mut properties);
        let mut target = Target {
            is_shader: true,
            is_software,
            resident_groups: crate::resident_groups(is_software),
            max_groups: v10.limits.max_compute_work_group_count[0],
            max_group_size: v10.limits.max_compute_work_group_size[0]
                .min(v10.limits.max_compute_work_group_invocations),
            shared_bytes: v10.limits.max_compute_shared_memory_size,
            ..Target::default()
        };
        let (device, family) = create_device(instance, physical, &name, &mut target)?;

        let keeps_specials =
            [v12.shader_signed_zero_inf_nan_preserve_float32, v12.shader_signed_zero_inf_nan_preserve_float64];
        let dialect = Dialect {
            push_bytes: v10.limits.max_push_constants_size.min(256) as usize,
            keeps_specials: keeps_specials.map(|it| it == vk::TRUE),
        };
        let pushed = [vk::PushConstantRange {
            stage_flags: vk::ShaderStageFlags::COMPUTE,
            offset: 0,
            size: dialect.push_bytes as u32,
        }];
        let layout =
            device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&pushed), None);
        let context = Context { layout: checked("vkCreatePipelineLayout", layout)?, device, dialect };

        let memory = instance.get_physical_device_memory_properties(physical);
        let is_local = |heap: &&vk::MemoryHeap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
        let heap_bytes =
            memory.memory_heaps_as_slice().iter().filter(is_local).map(|heap| heap.size).max().unwrap_or(0);
        let capabilities = Capabilities {
            arch: Arch::Vulkan,
            name,
            driver: format!("{} {}", owned(v12.driver_name_as_c_str()), owned(v12.driver_info_as_c_str())),
            dialect: format!("{dialect:?}"),
            // A software driver's heap has a made-up size.
            memory_bytes: if is_software { host::memory_bytes() } else { heap_bytes },
            max_buffer_bytes: v11.max_memory_allocation_size.min(buffers.max_buffer_size).min(heap_bytes),
            max_argument_bytes: 1 << 20,
            target,
        };
        Gpu::new(capabilities, Box::new(context.clone()), Box::new(queue::Queue::new(context, family, memory)?))
    }
}

#[derive(Clone)]
struct Context {
    device: ash::Device,
    /// Every pipeline takes push constants and nothing else.
    layout: vk::PipelineLayout,
    dialect: Dialect,
}

impl Compiler for Context {
    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        Ok(writer::write(kernel, self.dialect).into_iter().flat_map(u32::to_le_bytes).collect())
    }

    fn load(&self, _: &Kernel, code: &[u8]) -> Result<Pipeline> {
        let words: Vec<u32> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        // SAFETY: the words are a module from `translate`, and making objects needs no lock.
        unsafe {
            let module = self.device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&words), None);
            let module = checked("vkCreateShaderModule", module)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.layout);
            let pipelines = self.device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            self.device.destroy_shader_module(module, None);
            Ok(checked("vkCreateComputePipelines", pipelines.map_err(|(_, error)| error))?[0].as_raw())
        }
    }
}
