//! Removes what mail, trackers, terminals and launchers add to a log. Line numbers are kept.

use std::borrow::Cow;

use crate::text::pattern;

pub fn clean(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    // NCCL writes its INFO lines into the middle of a result row, whose rest follows later.
    let mut interrupted = String::new();
    for line in text.split_inclusive('\n') {
        let plain = plain_characters(line.trim_end_matches('\n'));
        let content = without_prefixes(&plain);
        match info_start(content) {
            Some(start) if content[..start].trim().is_empty() => {}
            Some(start) => interrupted += &format!("{} ", &content[..start]),
            None if content.trim_start().starts_with("```") => cleaned += fenced_content(content),
            None => {
                cleaned += &std::mem::take(&mut interrupted);
                cleaned += content.trim_end_matches('`');
            }
        }
        if line.ends_with('\n') {
            cleaned.push('\n');
        }
    }
    cleaned + &interrupted
}

/// What shares a line with a code fence, unless it only names a language.
fn fenced_content(line: &str) -> &str {
    let rest = line.trim().trim_matches('`');
    if rest.contains([' ', ',', '{']) { rest } else { "" }
}

fn plain_characters(line: &str) -> Cow<'_, str> {
    if line.is_ascii() && !line.contains(['\x1b', '\\', '&']) {
        return line.into();
    }
    let line = crate::text::unstyled(line);
    let line = line.replace("&gt;", ">").replace("&lt;", "<").replace("&nbsp;", " ").replace(r"\\D", r"\D");
    let plain = |c| match c {
        '\u{200b}' | '\u{feff}' | '\u{2500}'..='\u{257f}' => ' ',
        other => other,
    };
    line.chars().map(plain).collect()
}

/// Strips mail quotes, then the time stamps of CI and the tags of mpirun and srun.
fn without_prefixes(line: &str) -> &str {
    let quote = line.len() - line.trim_start_matches(['>', ' ']).len();
    let line = line[..quote].rfind('>').map_or(line, |last| &line[last + 1..]);
    if !line.contains(':') {
        return line;
    }
    let prefix = pattern!(
        r"^(?:\s*\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*Z?\]? |\s*\[\d\d:\d\d:\d\d[\d.]*\] |\s*\[\d+,\d+\]<std\w+>:|\s*\d+: )+"
    );
    prefix.find(line).map_or(line, |found| &line[found.end()..])
}

fn info_start(line: &str) -> Option<usize> {
    let marker = line.find("CCL INFO")?;
    let origin =
        pattern!(r"(?:\[[\d: .-]+\] )?(?:[A-Za-z][\w.-]*|^[\w.-]+):\d+:\d+ \[\d+\] [NR]$").find(&line[..marker]);
    Some(origin.map_or(0, |origin| origin.start()))
}
