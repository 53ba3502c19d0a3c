//! What the XML sources share: finding the document in pasted text, and limits.

use anyhow::{Result, anyhow, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::{hwloc, nccl};
use crate::topology::BusId;
use crate::topology::pci::Inventory;

const DEEPEST_ELEMENT: usize = 100;
const MAX_NODES: u32 = 2_000_000;

pub fn read(text: &str) -> Result<Inventory> {
    let start = text.find('<').unwrap_or(0);
    // An XML declaration must come first, so the empty lines above it move behind it and line numbers stay true.
    let body = text[start..].strip_prefix("<?xml").and_then(|rest| rest.split_once("?>")).map(|(_, body)| body);
    let text = "\n".repeat(text[..start].matches('\n').count()) + body.unwrap_or(&text[start..]);
    check_limits(&text)?;
    let options = ParsingOptions { allow_dtd: true, nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    let document = Document::parse_with_options(&text, options).map_err(|error| match error {
        roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream => {
            anyhow!("line {}: the XML is truncated ({error})", text.trim_end().lines().count())
        }
        roxmltree::Error::NodesLimitReached => anyhow!("the XML is above the limit of {MAX_NODES} nodes"),
        _ => anyhow!("line {}: malformed or truncated XML: {error}", error.pos().row),
    })?;
    let root = document.root_element();
    match root.tag_name().name() {
        "topology" => hwloc::read(root),
        "system" => nccl::read(root),
        "graphs" => bail!(
            "line {}: this is an NCCL graph file, not a topology; NCCL_TOPO_DUMP_FILE writes the topology",
            line(root)
        ),
        other => bail!("line {}: <{other}> is not a topology: hwloc's is <topology>, NCCL's <system>", line(root)),
    }
}

/// The parser recurses and expands entities, so both are bounded before it starts.
fn check_limits(text: &str) -> Result<()> {
    let line = |at: usize| text[..at].matches('\n').count() + 1;
    let (mut depth, mut at) = (0usize, 0);
    while let Some(start) = text[at..].find('<').map(|found| at + found) {
        let tag = &text[start..];
        ensure!(!tag.starts_with("<!ENTITY"), "line {}: XML entities are not allowed", line(start));
        let opaque = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>"), ("<!", "!")];
        let length = match opaque.iter().find(|(open, _)| tag.starts_with(open)) {
            Some((_, close)) => tag.find(close),
            None => end_of_tag(tag).inspect(|end| match (tag.starts_with("</"), tag[..*end].ends_with('/')) {
                (true, _) => depth = depth.saturating_sub(1),
                (false, empty) => depth += usize::from(!empty),
            }),
        };
        ensure!(
            depth <= DEEPEST_ELEMENT,
            "line {}: nested beyond the limit of {DEEPEST_ELEMENT} elements",
            line(start)
        );
        at = length.map_or(text.len(), |length| start + length);
    }
    Ok(())
}

/// The first `>` outside quotes.
fn end_of_tag(tag: &str) -> Option<usize> {
    let mut quote = None;
    tag.bytes().position(|byte| {
        match (quote, byte) {
            (None, b'"' | b'\'') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
        quote.is_none() && byte == b'>'
    })
}

pub fn line(node: Node<'_, '_>) -> u32 {
    node.document().text_pos_at(node.range().start).row
}

pub fn address(node: Node<'_, '_>, attribute: &str) -> Result<BusId> {
    node.attribute(attribute).unwrap_or_default().parse().map_err(|message| anyhow!("line {}: {message}", line(node)))
}
