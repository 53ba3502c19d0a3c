//! Compiling the kernels at run time, which needs no GPU.

use std::ffi::{CString, c_char};
use std::ptr::null;

use crate::backend::gpu::Vendor;
use crate::backend::gpu::sys::hiprtc_sys::Hiprtc;
use crate::backend::gpu::sys::{CallError, Handle, text_in};
use crate::backend::{CallState, Failure};

const SOURCE: &str = concat!(include_str!("../kernels.hip"), "\0");

pub struct Compiler {
    rtc: Hiprtc,
    /// Of nvrtc. hiprtc's is the runtime's, whatever number it gives.
    pub version: Option<String>,
}

type SizeCall = unsafe fn(&Hiprtc, Handle, *mut usize) -> Result<(), CallError>;
type ReadCall = unsafe fn(&Hiprtc, Handle, *mut c_char) -> Result<(), CallError>;

impl Compiler {
    pub fn load(vendor: Vendor, newest: Option<u32>, call_state: CallState) -> Result<Self, Failure> {
        let (rtc, mut version) = (Hiprtc::load(vendor, newest, call_state)?, None);
        if vendor == Vendor::Cuda {
            let (mut major, mut minor) = (0, 0);
            // SAFETY: the pointers are to locals.
            unsafe { rtc.version(&mut major, &mut minor) }?;
            rtc.preload_builtins(version.insert(format!("{major}.{minor}")));
        }
        Ok(Self { rtc, version })
    }

    /// Machine code for `target`, such as `gfx1201` or `sm_90`.
    pub fn compile(&self, target: &str) -> Result<Vec<u8>, Failure> {
        let option = format!("{}={target}", self.rtc.vendor.pick("--offload-arch", "--gpu-architecture"));
        let option = CString::new(option).map_err(|error| Failure::error(error.to_string()))?;
        let mut program = Handle::NULL;
        // SAFETY: the strings end in NUL and outlive the calls, and the program is alive until the last one.
        unsafe {
            self.rtc.create(&mut program, SOURCE.as_ptr().cast(), c"kernels.hip".as_ptr(), 0, null(), null())?;
            let code = match self.rtc.compile(program, 1, &option.as_ptr()) {
                Ok(()) => self.read(program, Hiprtc::code_size, Hiprtc::code).map_err(Failure::from),
                Err(error) => {
                    let log = self.read(program, Hiprtc::log_size, Hiprtc::log).unwrap_or_default();
                    Err(Failure::error(format!("{error} for {target}: {}", text_in(&log))))
                }
            };
            self.rtc.destroy(&mut program)?;
            code
        }
    }

    /// # Safety
    /// `program` is alive, and `read` writes as many bytes as `size` says.
    unsafe fn read(&self, program: Handle, size: SizeCall, read: ReadCall) -> Result<Vec<u8>, CallError> {
        let mut len = 0;
        // SAFETY: the caller's promise, with a byte to spare for a NUL.
        unsafe {
            size(&self.rtc, program, &mut len)?;
            let mut bytes = vec![0u8; len + 1];
            read(&self.rtc, program, bytes.as_mut_ptr().cast())?;
            Ok(bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;
    use crate::backend::gpu::api::Kernel;

    #[test]
    #[ignore = "run by make check-abi"]
    fn real_compilers_build_every_kernel() {
        for (vendor, target) in
            [(Vendor::Rocm, "gfx1201"), (Vendor::Rocm, "gfx942:sramecc+:xnack-"), (Vendor::Cuda, "sm_90")]
        {
            let compiler = Compiler::load(vendor, None, CallState::default()).unwrap();
            let code = compiler.compile(target).unwrap_or_else(|failure| panic!("{failure}"));
            // The ELF header's machine is EM_AMDGPU or EM_CUDA.
            assert_eq!((&code[..4], code[18]), (&b"\x7fELF"[..], vendor.pick(224, 190)), "{target}");
            for kernel in Kernel::iter() {
                let symbol = format!("{kernel}\0");
                assert!(code.windows(symbol.len()).any(|bytes| bytes == symbol.as_bytes()), "{target} lacks {kernel}");
            }
            println!("{target}: {} kernels", Kernel::iter().len());
        }
    }
}
