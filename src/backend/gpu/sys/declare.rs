//! Macros that declare a library's functions, constants and structs. Under test each also describes what it declared,
//! so that the ABI check reads the bindings themselves.

macro_rules! per_vendor {
    ($both:expr) => {
        per_vendor!($both, $both)
    };
    ($rocm:expr, $cuda:expr) => {
        $crate::backend::gpu::sys::PerVendor { rocm: $rocm, cuda: $cuda }
    };
}

/// A loaded library with an unsafe method for each function. The struct must have a method `status_name`.
///
/// - `calls` return a status, and are noted in the call state.
/// - `unmarked` return a status and leave the call state alone, so that a poll does not hide what it waits for.
///   Only a failure of theirs is logged, since a poll is made thousands of times.
/// - `getters` return something else, or `None` if the library lacks them.
macro_rules! functions {
    (
        $library:ident from $files:expr;
        calls { $($call:ident $call_arguments:tt = $($call_name:ident)|+;)* }
        unmarked { $($poll:ident $poll_arguments:tt = $($poll_name:ident)|+;)* }
        getters { $($getter:ident $getter_arguments:tt -> $value:ty = $($getter_name:ident)|+;)* }
    ) => {
        functions!(@table $library from $files;
            $($call $call_arguments -> c_int = $($call_name)|+;)*
            $($poll $poll_arguments -> c_int = $($poll_name)|+;)*
            $($getter $getter_arguments -> $value = $($getter_name)|+;)*
        );

        #[allow(clippy::too_many_arguments)]
        impl $library {
            $(functions!(@checked $call $call_arguments true);)*
            $(functions!(@checked $poll $poll_arguments false);)*
            $(functions!(@getter $getter $getter_arguments $value);)*
        }
    };

    (@table $library:ident from $files:expr;
        $($function:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty = $($name:ident)|+;)*
    ) => {
        pub struct $library {
            pub vendor: Vendor,
            pub call_state: CallState,
            $(pub $function: super::Function<unsafe extern "C" fn($($type),*) -> $result>,)*
        }

        impl $library {
            /// Passes over major versions above `newest`.
            pub fn load(vendor: Vendor, newest: Option<u32>, call_state: CallState) -> Result<Self, Failure> {
                call_state.enter("dlopen");
                let library = super::loader::load(vendor, &$files.of(vendor), newest)?;
                // SAFETY: each type is the vendor's own for that name, which the ABI check proves.
                unsafe {
                    Ok(Self {
                        vendor,
                        call_state,
                        $($function: super::loader::find(library, per_vendor!($(stringify!($name)),+).of(vendor)),)*
                    })
                }
            }
        }

        #[cfg(test)]
        pub(super) fn functions(vendor: Vendor) -> Vec<super::abi::Signature> {
            use super::abi::CType;
            vec![$(super::abi::Signature {
                name: per_vendor!($(stringify!($name)),+).of(vendor),
                result: <$result>::shape(vendor),
                arguments: vec![$(<$type>::shape(vendor)),*],
            }),*]
        }
    };

    (@checked $function:ident($($argument:ident: $type:ty),* $(,)?) $marked:literal) => {
        pub unsafe fn $function(&self, $($argument: $type),*) -> Result<(), super::CallError> {
            let name = self.$function.name;
            let function = self.$function.pointer.ok_or_else(|| super::CallError::absent(name))?;
            if $marked {
                self.call_state.enter(name);
                log::debug!("{name}({})", itertools::join(&[$(format!("{:?}", $argument)),*] as &[String], ", "));
            }
            // SAFETY: the caller keeps the C function's contract.
            match unsafe { function($($argument),*) } {
                0 => Ok(()),
                status => Err(super::CallError::returned(name, status, self.status_name(status))),
            }
        }
    };

    (@getter $function:ident($($argument:ident: $type:ty),*) $value:ty) => {
        pub unsafe fn $function(&self, $($argument: $type),*) -> Option<$value> {
            // SAFETY: the caller keeps the C function's contract.
            self.$function.pointer.map(|function| unsafe { function($($argument),*) })
        }
    };
}

macro_rules! constants {
    ($($constant:ident: $type:ty = $($name:ident($value:literal))|+;)*) => {
        $(
            pub const $constant: super::Constant<$type> =
                super::Constant(per_vendor!($((stringify!($name), $value)),+));
        )*

        #[cfg(test)]
        pub(super) fn constants(vendor: Vendor) -> Vec<(&'static str, i64)> {
            vec![$(($constant.0.of(vendor).0, $constant.of(vendor).into())),*]
        }
    };
}

/// C structs of plain data. A field with a C name has its offset checked; the others only fill space.
macro_rules! structs {
    ($($struct:ident = $($name:ident)|+ { $($field:ident: $type:ty $(= $c_field:ident)?,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $struct {
                $(pub $field: $type,)*
            }

            impl std::fmt::Debug for $struct {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.write_str(stringify!($struct))
                }
            }

            impl $struct {
                // SAFETY: the fields are numbers and raw pointers, for which zero is a value.
                pub const ZERO: Self = unsafe { std::mem::zeroed() };
            }

            #[cfg(test)]
            impl super::abi::CType for $struct {
                fn shape(vendor: Vendor) -> String {
                    format!("struct {}", per_vendor!($(stringify!($name)),+).of(vendor))
                }
            }
        )*

        #[cfg(test)]
        pub(super) fn structs(vendor: Vendor) -> Vec<super::abi::Layout> {
            vec![$(super::abi::Layout {
                name: per_vendor!($(stringify!($name)),+).of(vendor),
                size: size_of::<$struct>(),
                fields: vec![
                    $($((stringify!($c_field), std::mem::offset_of!($struct, $field), size_of::<$type>()),)?)*
                ],
            }),*]
        }
    };
}
