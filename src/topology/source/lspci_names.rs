//! Recovers ids from the way lspci describes a function: by names, by numbers, or by both.

use super::hexadecimal;
use crate::text::pattern;
use crate::topology::pci::{Function, ids};

/// Stands for any vendor that is named but of no interest.
const OTHER_VENDOR: u16 = u16::MAX;
const VENDORS: [(&str, u16); 7] = [
    ("Advanced Micro Devices, Inc. [AMD/ATI]", ids::AMD_GRAPHICS),
    ("ATI Technologies Inc", ids::AMD_GRAPHICS),
    ("Advanced Micro Devices, Inc. [AMD]", ids::AMD),
    ("NVIDIA Corporation", ids::NVIDIA),
    ("Broadcom / LSI", ids::BROADCOM),
    ("LSI Logic / Symbios Logic", ids::BROADCOM),
    ("Mellanox Technologies", 0x15b3),
];
const CLASSES: [(&str, u16); 8] = [
    ("PCI bridge", ids::CLASS_BRIDGE),
    ("VGA compatible controller", ids::CLASS_VGA),
    ("3D controller", ids::CLASS_3D),
    ("Display controller", 0x0380),
    ("Processing accelerators", ids::CLASS_ACCELERATOR),
    ("Ethernet controller", ids::CLASS_ETHERNET),
    ("Infiniband controller", 0x0207),
    ("Network controller", 0x0280),
];
/// Names that pci.ids gives to ids on which something depends.
const DEVICES: [(&str, u16); 4] = [
    ("AI PRO R9700", ids::NAVI_48_PRO),
    ("PEX880xx", ids::PEX880XX),
    ("PEX890xx", ids::PEX890XX),
    ("ES1000", ids::ES1000),
];
const NVSWITCHES: [u16; 3] = [0x1ac2, 0x1af1, 0x22a3];

pub fn describe(function: &mut Function, class: Option<&str>, description: &str) {
    let description = description.split(" (prog-if").next().unwrap_or_default().trim();
    let (description, revision) = description.rsplit_once(" (rev ").unwrap_or((description, "00"));
    function.revision = revision.get(..2).and_then(hexadecimal);
    function.class = class.and_then(|class| {
        let named = CLASSES.iter().find(|(name, _)| class.starts_with(name)).map(|(_, code)| *code);
        let number = class.rsplit([' ', '[']).next()?.trim_end_matches(']');
        named.or_else(|| hexadecimal(number).filter(|_| number.len() == 4))
    });

    let tail = description.rfind('[').unwrap_or(0);
    let numbers = pattern!(r"(?:^|\[)([0-9a-f]{4}):([0-9a-f]{4})\]?$").captures(&description[tail..]);
    let named = if numbers.is_some() { description[..tail].trim_end() } else { description };
    let vendor = VENDORS.iter().find_map(|(name, id)| Some((*id, named.strip_prefix(name)?.trim_start())));
    let (vendor, product) = vendor.unwrap_or((OTHER_VENDOR, named));
    let unnamed = product.rsplit_once("Device").map(|(_, id)| id.trim()).filter(|id| id.len() <= 4);
    function.name = Some(product.to_owned()).filter(|name| unnamed.is_none() && !name.is_empty());
    (function.vendor, function.device) = match numbers {
        Some(numbers) => (hexadecimal(&numbers[1]), hexadecimal(&numbers[2])),
        None => {
            let by_name = || DEVICES.iter().find(|(name, _)| product.contains(name)).map(|(_, id)| *id);
            (Some(vendor), unnamed.and_then(hexadecimal).or_else(by_name))
        }
    };
}

/// `lspci -tv` prints no class. A card's GPU is its function 0, whatever the others are called.
pub fn class_by_name(function: &Function) -> Option<u16> {
    let name = function.name.as_deref().unwrap_or_default();
    let mentions = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_nvswitch = function.device.is_some_and(|device| NVSWITCHES.contains(&device));
    if mentions(&["Ethernet", "ConnectX", "Network", "InfiniBand", "NetXtreme", "BlueField"]) {
        return Some(ids::CLASS_ETHERNET);
    }
    let is_gpu = matches!(function.vendor, Some(ids::AMD_GRAPHICS | ids::NVIDIA))
        && function.bus_id.function == 0
        && !is_nvswitch
        && !mentions(&["Audio", "USB", "Switch", "Bridge"]);
    is_gpu.then_some(ids::CLASS_3D)
}
