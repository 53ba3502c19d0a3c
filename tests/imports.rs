//! Imports between the modules of `src/` point one way, in the order of the table in `docs/architecture.md`.
//! Unit tests are exempt, since they may run the simulator to get a record.

use std::fs;
use std::path::{Path, PathBuf};

/// Modules that work on a record alone, and what they must not import although the order would allow it.
const PURE: [&str; 2] = ["diagnose", "render"];
const HARDWARE: [&str; 2] = ["backend", "comm"];

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The modules in the first column of the table, top to bottom and left to right.
fn documented_order() -> Vec<String> {
    let page = fs::read_to_string(checkout("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| In `src/` |"));
    let mut order = Vec::new();
    for row in table.skip(2).take_while(|line| line.starts_with('|')) {
        let names = row.split('|').nth(1).unwrap().split(',');
        order.extend(names.map(|name| name.trim_matches([' ', '`', '/']).to_owned()));
    }
    order
}

/// The Rust files at or under a path, without those that hold only tests.
fn source_files(path: &Path) -> Vec<PathBuf> {
    if path.file_stem().unwrap() == "tests" {
        Vec::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| source_files(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        vec![path.to_owned()]
    } else {
        Vec::new()
    }
}

/// A file's code without its comment lines and its inline test module.
fn product_code(source: &str) -> String {
    let (mut code, mut in_tests) = (String::new(), false);
    for line in source.lines() {
        if in_tests {
            in_tests = line != "}";
        } else if line == "mod tests {" {
            in_tests = true;
        } else if !line.trim_start().starts_with("//") {
            code += line;
            code.push('\n');
        }
    }
    code
}

/// The top-level modules that a file's `crate::` paths name.
fn imports(source: &str) -> Vec<String> {
    let mut modules = Vec::new();
    for path in product_code(source).split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            modules.push(first_segment(path));
            continue;
        };
        let (mut depth, mut start) = (0, 0);
        for (at, character) in group.char_indices() {
            match character {
                ',' | '}' if depth == 0 => {
                    if !group[start..at].trim().is_empty() {
                        modules.push(first_segment(&group[start..at]));
                    }
                    if character == '}' {
                        break;
                    }
                    start = at + 1;
                }
                '{' => depth += 1,
                '}' => depth -= 1,
                _ => {}
            }
        }
    }
    modules
}

fn first_segment(path: &str) -> String {
    path.trim_start().chars().take_while(|c| c.is_alphanumeric() || matches!(c, '_' | '*')).collect()
}

/// What is wrong with the imports in one of a module's files.
fn violations(order: &[String], module: &str, source: &str) -> Vec<String> {
    let position = |name: &str| order.iter().position(|listed| listed == name);
    let Some(own) = position(module) else { return vec![format!("{module} is not in the table")] };
    let mut found = Vec::new();
    for import in imports(source) {
        let reason = match position(&import) {
            None => "is not in the table",
            Some(other) if other > own => "comes later",
            Some(_) if PURE.contains(&module) && HARDWARE.contains(&import.as_str()) => "drives hardware",
            Some(_) => continue,
        };
        found.push(format!("{module} imports {import}, which {reason}"));
    }
    found
}

#[test]
fn imports_follow_the_documented_order() {
    let order = documented_order();
    let (mut modules, mut found) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(checkout("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if module == "lib" || module == "main" {
            continue;
        }
        for file in source_files(&path) {
            for violation in violations(&order, &module, &fs::read_to_string(&file).unwrap()) {
                found.push(format!("{}: {violation}", file.display()));
            }
        }
        modules.push(module);
    }
    for listed in order.iter().filter(|listed| !modules.contains(listed)) {
        found.push(format!("{listed} is in the table, but not in src/"));
    }
    assert!(found.is_empty(), "see docs/architecture.md:\n{}", found.join("\n"));
}

#[test]
fn each_kind_of_wrong_import_is_caught() {
    let order = ["units", "comm", "backend", "diagnose", "render", "cli"].map(str::to_owned);
    for (module, source, violation) in [
        ("units", "use crate::cli::Args;", "units imports cli, which comes later"),
        ("units", "fn f() { crate::cli::run() }", "units imports cli, which comes later"),
        ("comm", "use crate::{\n    units::{a, b},\n    cli,\n};", "comm imports cli, which comes later"),
        ("units", "mod tests {\n}\nuse crate::cli;", "units imports cli, which comes later"),
        ("cli", "use crate::{units, extra};", "cli imports extra, which is not in the table"),
        ("cli", "use crate::*;", "cli imports *, which is not in the table"),
        ("extra", "", "extra is not in the table"),
        ("diagnose", "use crate::backend::Backend;", "diagnose imports backend, which drives hardware"),
        ("render", "use crate::{comm, units};", "render imports comm, which drives hardware"),
    ] {
        assert_eq!(violations(&order, module, source), [violation]);
    }
    assert!(violations(&order, "units", "/// See [`crate::cli`].\nmod tests {\n    use crate::cli;\n}").is_empty());
}
