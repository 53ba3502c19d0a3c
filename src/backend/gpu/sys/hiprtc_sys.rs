//! The run-time compilers, hiprtc and nvrtc.

use std::ffi::{c_char, c_int};

use super::loader::Files;
use super::{Handle, PerVendor, text_at};
use crate::backend::gpu::Vendor;
use crate::backend::{CallState, Failure};

const FILES: PerVendor<Files> = per_vendor!(Files::new("libhiprtc", &[7, 6]), Files::new("libnvrtc", &[13, 12]));

functions! {
    Hiprtc from FILES;
    calls {
        version(major: *mut c_int, minor: *mut c_int) = NONE | nvrtcVersion;
        create(
            program: *mut Handle, source: *const c_char, name: *const c_char, header_count: c_int,
            headers: *const *const c_char, header_names: *const *const c_char,
        ) = hiprtcCreateProgram | nvrtcCreateProgram;
        destroy(program: *mut Handle) = hiprtcDestroyProgram | nvrtcDestroyProgram;
        compile(program: Handle, option_count: c_int, options: *const *const c_char)
            = hiprtcCompileProgram | nvrtcCompileProgram;
        log_size(program: Handle, bytes: *mut usize) = hiprtcGetProgramLogSize | nvrtcGetProgramLogSize;
        log(program: Handle, log: *mut c_char) = hiprtcGetProgramLog | nvrtcGetProgramLog;
        code_size(program: Handle, bytes: *mut usize) = hiprtcGetCodeSize | nvrtcGetCUBINSize;
        code(program: Handle, code: *mut c_char) = hiprtcGetCode | nvrtcGetCUBIN;
    }
    unmarked {}
    getters {
        error_name(status: c_int) -> *const c_char = hiprtcGetErrorString | nvrtcGetErrorString;
    }
}

impl Hiprtc {
    /// nvrtc opens this by name alone, which fails where only `CUDA_PATH` leads to it. If we cannot find it either,
    /// nvrtc may know better, and says so if not.
    pub fn preload_builtins(&self, version: &str) {
        let _ = super::loader::preload(self.vendor, format!("libnvrtc-builtins.so.{version}"));
    }

    fn status_name(&self, status: c_int) -> Option<String> {
        // SAFETY: the call takes any status, and gives a static string.
        unsafe { text_at(self.error_name(status)?) }
    }
}
