//! The man pages and the completions.

use crate::support::Scratch;

#[test]
fn every_command_has_a_man_page_and_completions() {
    let scratch = Scratch::default();
    let help = scratch.run("--help").exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<&str> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(commands.contains(&"sweep"), "{help}");
    scratch.run("man --out pages").exits(0);
    let completions = scratch.run("completions bash").exits(0).stdout;
    for command in commands {
        assert!(scratch.read(&format!("pages/collbench-{command}.1")).contains("EXIT STATUS"), "{command}");
        assert!(completions.contains(&format!("collbench,{command})")), "{command}");
    }
    assert_eq!(scratch.run("man").stdout, scratch.read("pages/collbench.1"));
}
