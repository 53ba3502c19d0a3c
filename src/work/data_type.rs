//! The types of element that collectives and GEMMs work on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each also answers to its names in nccl-tests and hipblaslt-bench.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DataType {
    #[value(aliases = ["double", "f64", "f64_r", "float64"])]
    Fp64,
    #[value(aliases = ["float", "f32", "f32_r", "float32"])]
    Fp32,
    #[value(aliases = ["half", "f16", "f16_r", "float16"])]
    Fp16,
    #[value(aliases = ["bfloat16", "bf16_r"])]
    Bf16,
    // E4M3.
    #[value(aliases = ["f8", "f8_r", "f8e4m3", "fp8_e4m3"])]
    Fp8,
    #[value(aliases = ["i8", "i8_r", "char"])]
    Int8,
    Uint8,
    #[value(aliases = ["i32", "i32_r", "int"])]
    Int32,
    Uint32,
    Int64,
    Uint64,
}

impl DataType {
    pub const fn size(self) -> usize {
        match self {
            Self::Fp8 | Self::Int8 | Self::Uint8 => 1,
            Self::Fp16 | Self::Bf16 => 2,
            Self::Fp32 | Self::Int32 | Self::Uint32 => 4,
            Self::Fp64 | Self::Int64 | Self::Uint64 => 8,
        }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::Fp64 | Self::Fp32 | Self::Fp16 | Self::Bf16 | Self::Fp8)
    }

    /// Any of the type's names, in either case.
    pub fn named(name: &str) -> Option<Self> {
        clap::ValueEnum::from_str(name, true).ok()
    }

    /// As a sentence has it.
    pub fn in_words(self) -> String {
        self.to_string().to_uppercase()
    }

    /// The name that nccl-tests prints.
    pub fn nccl_name(self) -> String {
        match self {
            Self::Fp64 => "double".to_owned(),
            Self::Fp32 => "float".to_owned(),
            Self::Fp16 => "half".to_owned(),
            Self::Bf16 => "bfloat16".to_owned(),
            Self::Fp8 => "f8e4m3".to_owned(),
            integer => integer.to_string(),
        }
    }
}
