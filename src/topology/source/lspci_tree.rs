//! The drawing of `lspci -tv`, in which a function's column tells which bridge it is below.

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::lspci_names::{class_by_name, describe};
use crate::text::pattern;
use crate::topology::BusId;
use crate::topology::pci::{Inventory, ids};

/// Either a bus, as `[0000:40]`, or a function, as `01.1`, with the buses that it leads to if it is a bridge.
fn token() -> &'static Regex {
    const BUS: &str = r"\[(?<bus>[0-9a-f]+:[0-9a-f]{2})\]";
    const FUNCTION: &str = r"(?<slot>[0-9a-f]{2}\.[0-7])(?:-\[(?:[0-9a-f]+:)?(?<next>[0-9a-f]{2})(?:-[0-9a-f]{2})?\])?";
    pattern!(&format!(r"^[-+\\| ]*?(?<token>{BUS}|{FUNCTION})"))
}

/// A bus that later tokens may be on.
struct Branch {
    column: usize,
    bus: String,
    bridge: Option<BusId>,
}

pub fn is_start(line: &str) -> bool {
    let line = line.trim_start();
    (line.starts_with("-[") || line.starts_with("-+-[")) && token().is_match(line)
}

pub fn read(text: &str) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    let mut branches: Vec<Branch> = Vec::new();
    let mut open = None;
    for (number, line) in (1..).zip(text.lines()).skip_while(|(_, line)| !is_start(line)) {
        let drawn = read_line(line, &mut branches, &mut inventory).with_context(|| format!("line {number}"))?;
        if drawn > 0 {
            let (drawing, rest) = line.split_at(drawn);
            // A name follows, or the stub of an empty bridge, or with plain `-t` nothing.
            let is_whole = rest.starts_with(' ') || rest.trim_end() == if drawing.ends_with(']') { "--" } else { "" };
            open = (drawing.contains(['+', '|']) || !is_whole).then_some(number);
        }
    }
    ensure!(open.is_none(), "line {}: truncated, since the tree still has open branches", open.unwrap_or_default());
    ensure!(
        inventory.functions.values().any(|function| function.vendor.is_some()),
        "line 1: the tree names no devices; capture `lspci -tv`, or better `sudo lspci -Dvvvnn`"
    );
    inventory.notes.push("`lspci -tv` shows no classes or links, so cards are recognised by name.".to_owned());
    Ok(inventory)
}

/// Returns how much of the line is drawing.
fn read_line(line: &str, branches: &mut Vec<Branch>, inventory: &mut Inventory) -> Result<usize> {
    let mut drawn = 0;
    while let Some(found) = token().captures(&line[drawn..]) {
        let column = drawn + found[0].len() - found["token"].len();
        drawn += found[0].len();
        branches.truncate(branches.partition_point(|branch| branch.column < column));
        if let Some(bus) = found.name("bus") {
            branches.push(Branch {
                column,
                bus: bus.as_str().to_owned(),
                bridge: branches.last().and_then(|b| b.bridge),
            });
            continue;
        }
        let branch = branches.last().context("a function is on no bus")?;
        let bus_id: BusId = format!("{}:{}", branch.bus, &found["slot"]).parse().map_err(anyhow::Error::msg)?;
        ensure!(!inventory.functions.contains_key(&bus_id), "{bus_id} is listed twice");
        let function = inventory.function(bus_id);
        function.parent = branch.bridge;
        function.root = Some(branches[0].bus.clone());
        if let Some(next) = found.name("next") {
            function.class = Some(ids::CLASS_BRIDGE);
            branches.push(Branch {
                column,
                bus: format!("{:04x}:{}", bus_id.domain, next.as_str()),
                bridge: Some(bus_id),
            });
        } else if let Some(description) = line[drawn..].strip_prefix(' ').filter(|rest| !rest.trim().is_empty()) {
            describe(function, None, description);
            // The tree leaves revisions out.
            function.revision = None;
            function.class = class_by_name(function);
            break;
        }
    }
    Ok(drawn)
}
