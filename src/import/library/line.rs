//! One line of NCCL's or RCCL's debug log: `HOST:PID:TID [DEVICE] NCCL INFO message`, after any prefix.

use crate::import::merge::UNNAMED_HOST;
use crate::import::nccl_text::holds_start_of_a_row;

pub struct LibraryLine<'a> {
    /// The start of a test's row, where the library wrote into the middle of one.
    pub interrupted_row: Option<&'a str>,
    pub host: Option<&'a str>,
    /// The runtime's number for the card that the thread uses.
    pub device: Option<usize>,
    pub is_warning: bool,
    pub message: &'a str,
    /// Only RCCL's source files have `hipify` or `rccl` in their paths.
    pub is_from_rccl: bool,
}

impl<'a> LibraryLine<'a> {
    pub fn find_in(line: &'a str) -> Option<Self> {
        let (at, level, message) = line.match_indices("CCL ").find_map(|(at, _)| {
            let rest = &line[at + "CCL ".len()..];
            let (level, message) = rest.split_once(' ').unwrap_or((rest, ""));
            ["INFO", "WARN", "TRACE", "CALL"].contains(&level).then_some((at, level, message))
        })?;
        let origin = line[..at].strip_suffix(['N', 'R'])?;
        let is_from_rccl = line[..at].ends_with('R') || origin.contains("hipify") || origin.contains("rccl");
        let mut found = Self {
            interrupted_row: None,
            host: None,
            device: None,
            is_warning: level == "WARN",
            message: message.trim(),
            is_from_rccl,
        };
        // A warning has its file and line after the device.
        if let Some((before, device)) = origin.rsplit_once(" [") {
            found.device = device.split(']').next().and_then(|number| number.parse().ok());
            let (row, host) = split_off_host(before);
            (found.interrupted_row, found.host) = (row, Some(host));
        }
        Some(found)
    }
}

/// Of a text that ends in `HOST:PID:TID`, or in a host alone: the row before that, if it is one, and the host.
fn split_off_host(text: &str) -> (Option<&str>, &str) {
    let mut text = text;
    for _ in 0..2 {
        text = text.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':').unwrap_or(text);
    }
    let start = text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_.".contains(c)).len();
    // A row's last figure may touch the host's name.
    let first_letter = text[start..].find(char::is_alphabetic).map_or(start, |at| start + at);
    let before = text[..first_letter].trim_end();
    let before = if before.ends_with(']') {
        before.rsplit_once('[').map_or(before, |(row, _time)| row.trim_end())
    } else {
        before
    };
    let (row, host) =
        if holds_start_of_a_row(before) { (Some(before), &text[first_letter..]) } else { (None, &text[start..]) };
    // People replace the name with a mark such as `<host>`.
    (row, if host.is_empty() { UNNAMED_HOST } else { host })
}
