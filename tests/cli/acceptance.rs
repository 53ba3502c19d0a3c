//! `--expect`, `collbench baseline` and `collbench compare`, on simulated machines.

use serde_json::{Value, json};

use crate::support::{Scratch, findings};

const SMALL: &str = "p2p tiers --backend sim -g 4";

fn result<'a>(results: &'a Value, requirement: &str) -> &'a str {
    let checks = results["checklist"].as_array().unwrap();
    checks.iter().find(|check| check["requirement"] == requirement).unwrap()["result"].as_str().unwrap()
}

fn matrix(scale: f64) -> String {
    format!("0,{0},{0}\n{0},0,{0}\n{0},{0},0\n", 50.0 * scale)
}

#[test]
fn against_a_baseline_a_halved_machine_fails_and_a_rerun_passes() {
    let scratch = Scratch::default();
    scratch.run(&format!("{SMALL} --out good")).exits(0);
    scratch.write("base.yaml", scratch.run("baseline good").exits(0).stdout);
    assert!(scratch.read("base.yaml").contains("SIMULATED"));
    let rerun = scratch.run(&format!("{SMALL} --seed 7 --expect base.yaml --out rerun --json")).exits(0).json();
    assert_eq!(result(&rerun, "p2p.PIX"), "pass");
    let halved = scratch
        .run(&format!("{SMALL} --fault slow:all:both:0.5 --expect base.yaml --out halved --json"))
        .exits(1)
        .json();
    assert_eq!((result(&halved, "p2p.PIX"), result(&halved, "cards")), ("fail", "pass"));
    assert_eq!(scratch.run("report halved --json").exits(1).json(), halved, "the record keeps its requirements");
    scratch.run("baseline halved").refused("its verdict is fail");

    scratch.run("compare good rerun").exits(0);
    let slower = scratch.run("compare good halved --out diff").exits(1);
    assert!(slower.stdout.contains("SIMULATED") && scratch.path("diff/plots/difference.png").exists());
    scratch.run("compare halved good").exits(0);
}

#[test]
fn only_a_baseline_catches_a_flat_slow_matrix_without_a_topology() {
    let scratch = Scratch::default();
    scratch.write("good.csv", matrix(1.0));
    scratch.write("slow.csv", matrix(0.5));
    scratch.run("import good.csv --out good").exits(0);
    scratch.run("import slow.csv --out slow").exits(0);
    scratch.write("base.yaml", scratch.run("baseline good").stdout);
    assert_eq!(
        findings(&scratch.run("report slow --expect base.yaml --json").exits(1).json(), "requirement-missed").len(),
        1
    );
}

#[test]
fn each_kind_of_requirement_can_pass_fail_or_go_unmeasured() {
    let scratch = Scratch::default();
    scratch.run("p2p tiers gemm memory host-copy --backend sim -g 4 --out run").exits(0);
    let file = |cards, link, floor, gap| {
        format!(
            "cards: {cards}\nlink: {link}\nuplink: {link}\np2p: {{any: {floor}}}\ntiers: {{machine: {floor}}}\n\
             gemm: {{fp16: {floor}}}\nmemory: {floor}\nhost-copy: {floor}\nasymmetry-percent: {gap}\n"
        )
    };
    scratch.write("low.yaml", file(4, "x8", 1.0, 50.0));
    scratch.write("high.yaml", file(5, "gen6 x16", 5000.0, 1e-9));
    for (name, code, wanted) in [("low", 0, "pass"), ("high", 1, "fail")] {
        let results = scratch.run(&format!("report run --expect {name}.yaml --json")).exits(code).json();
        let checks = results["checklist"].as_array().unwrap();
        assert!(checks.len() == 9 && checks.iter().all(|check| check["result"] == wanted), "{checks:#?}");
    }
    scratch.write("more.yaml", "cards: 4\npairs: {any: 1}\np2p: {NET: 1}\n");
    let results = scratch.run("report run --expect more.yaml --json").exits(3).json();
    assert_eq!([result(&results, "pairs.any"), result(&results, "p2p.NET")], ["not-measured"; 2]);
}

#[test]
fn an_interrupted_run_meets_no_floor_until_it_is_resumed() {
    let scratch = Scratch::default();
    scratch.write("floor.yaml", "p2p: {any: 1}\n");
    scratch.run(&format!("{SMALL} --expect floor.yaml --out whole")).exits(0);
    scratch.cut_short("whole", "cut");
    assert_eq!(result(&scratch.run("report cut --json").exits(3).json(), "p2p.any"), "not-measured");
    assert_eq!(result(&scratch.run("--resume cut --json").exits(0).json(), "p2p.any"), "pass");
}

#[test]
fn a_misspelt_key_stops_the_run_before_it_starts() {
    let scratch = Scratch::default();
    scratch.write("typo.yaml", "cards: 4\ngemn: {fp16: 80}\n");
    scratch.run(&format!("{SMALL} --expect typo.yaml --out run")).refused("line 2").refused("gemn");
    assert!(!scratch.path("run").exists());
}

#[test]
fn a_swap_shows_whether_the_fault_followed_the_card() {
    let scratch = Scratch::default();
    let run = |name: &str, slow: usize, serials: [&str; 4]| {
        scratch.run(&format!("p2p --backend sim -g 4 --fault slow:{slow}:up:0.5 --out raw-{name}")).exits(1);
        scratch.derive(&format!("raw-{name}"), name, |results| {
            serials.iter().enumerate().for_each(|(rank, serial)| results["devices"][rank]["serial"] = json!(serial));
            results["versions"]["driver"] = json!(name);
        });
    };
    run("before", 1, ["A", "B", "C", "D"]);
    run("card", 2, ["A", "C", "B", "D"]);
    run("slot", 1, ["A", "C", "B", "D"]);
    let card = scratch.run("compare before card").exits(1).stdout;
    assert!(card.contains("followed the card: B") && card.contains("driver"), "{card}");
    assert!(scratch.run("compare before slot").exits(0).stdout.contains("stayed with the slot"));
}

#[test]
fn a_fleet_lists_the_odd_machine_first_even_if_it_is_the_reference() {
    let scratch = Scratch::default();
    for (name, scale) in [("a", 0.6), ("b", 1.0), ("c", 1.01), ("d", 0.99)] {
        scratch.write("m.csv", matrix(scale));
        scratch.run(&format!("import m.csv --out {name}")).exits(0);
    }
    for order in ["a b c d", "b c a d"] {
        let fleet = scratch.run(&format!("compare {order} --json")).exits(1).json()["fleet"].take();
        assert_eq!(
            (&fleet[0]["run"], &fleet[0]["slow"], &fleet[1]["slow"]),
            (&json!("a"), &json!(true), &json!(false))
        );
    }
    scratch.run("compare b c d").exits(0);
}

#[test]
fn runs_by_different_methods_say_so() {
    let scratch = Scratch::default();
    scratch.run("p2p --backend sim -g 2 --out large").exits(0);
    scratch.run("p2p --backend sim -g 2 --size 64K --out small");
    assert!(scratch.run("compare large small").exits(3).stdout.contains("methods differ"));
    scratch.derive("large", "real", |results| results["origin"] = json!("measured"));
    assert!(scratch.run("compare large real").exits(0).stdout.contains("Only the first run is SIMULATED"));
}

#[test]
fn the_manuals_walk_from_rack_in_to_a_signed_report_runs() {
    let scratch = Scratch::default();
    let manual = include_str!("../../docs/acceptance.md");
    let blocks = manual.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    for line in blocks.flat_map(str::lines) {
        let (command, code) =
            line.split_once("# exit ").map_or((line, 0), |(command, code)| (command, code.parse().unwrap()));
        let command = command.strip_prefix("collbench ").unwrap().replace("$SIM", "--backend sim");
        let (arguments, file) = command.split_once(" > ").unwrap_or((&command, "output.txt"));
        scratch.write(file.trim(), scratch.run(arguments).exits(code).stdout);
    }
    assert_eq!(scratch.results("final")["verdict"], "pass");
    assert!(scratch.read("final/report.html").contains("Accepted by"));
}

#[test]
fn a_comparison_never_passes_on_what_is_missing() {
    let scratch = Scratch::default();
    scratch.run("p2p --backend sim -g 4 --out good").exits(0);
    scratch.derive("good", "cut", |results| {
        results["measurements"].as_array_mut().unwrap().truncate(5);
        results["missing"] = json!(["p2p: 7 of 12 measurements"]);
    });
    assert!(scratch.run("compare good cut").exits(3).stdout.contains("This run is incomplete"));
    assert!(scratch.run("compare cut good").exits(3).stdout.contains("The first run is incomplete"));
    scratch.derive("cut", "slow", |results| results["measurements"][0]["value"] = json!(1.0));
    scratch.run("compare good slow").exits(1);

    scratch.run("p2p --backend sim -g 2 --out half").exits(0);
    assert_eq!(scratch.run("compare good half --json").exits(1).json()["differences"][0]["gone"], json!([2, 3]));
    scratch.run("compare half good").exits(0);
    scratch.run("import half/csv/p2p.csv --out other-tool").exits(0);
    scratch.run("compare good other-tool").exits(0);

    scratch.derive("good", "dead", |results| {
        for entry in results["measurements"].as_array_mut().unwrap() {
            (entry["status"], entry["value"]) = (json!("timeout"), Value::Null);
        }
    });
    let dead = scratch.run("compare good dead --json").exits(1).json();
    assert_eq!(dead["differences"][0]["suites"][0]["effect"], "worse");
}

#[test]
fn a_sweep_on_some_cards_is_incomplete_and_a_sampled_matrix_says_so() {
    let scratch = Scratch::default();
    scratch.write("sweep.yaml", "sweep: {all_reduce: 1}\n");
    let sweep = "sweep all_reduce -b 64M -e 64M --backend sim --expect sweep.yaml --json";
    assert_eq!(result(&scratch.run(sweep).exits(0).json(), "sweep.all_reduce"), "pass");
    let two = scratch.run(&format!("{sweep} --ranks 0,1")).exits(3).json();
    assert_eq!(result(&two, "sweep.all_reduce"), "not-measured");

    scratch.write("p2p.yaml", "p2p: {any: 1}\nasymmetry-percent: 50\n");
    for (matrix, is_sample) in [("sampled", true), ("full", false)] {
        let run = format!("p2p --backend sim -g 8 --matrix {matrix} --expect p2p.yaml --json");
        let results = scratch.run(&run).exits(0).json();
        let says_so = |row: usize| results["checklist"][row]["measured"].as_str().unwrap().contains("a sample of");
        assert_eq!([0, 1].map(says_so), [is_sample; 2]);
    }
}

#[test]
fn requirements_given_to_a_report_outlive_a_resume() {
    let scratch = Scratch::default();
    scratch.write("floor.yaml", "p2p: {any: 5000}\n");
    scratch.run(&format!("{SMALL} --out whole")).exits(0);
    scratch.cut_short("whole", "cut");
    scratch.run("report cut --expect floor.yaml").exits(1);
    assert_eq!(result(&scratch.run("--resume cut --json").exits(1).json(), "p2p.any"), "fail");
}
