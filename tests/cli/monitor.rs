//! `collbench monitor`, against a sysfs tree that changes while it watches.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::Value;

use crate::gpu::{SMALL, on_double};
use crate::support::{Scratch, findings, summary};
use crate::sysroot::Sysroot;

struct Monitor {
    child: Child,
    log: Lines<BufReader<ChildStderr>>,
}

impl Monitor {
    /// The duration only ends a test that has gone wrong.
    fn start(scratch: &Scratch, tree: &Sysroot) -> Self {
        let mut command = scratch.command("monitor --root box --interval 0.01 --duration 60 --json --out log");
        command.env("CUDA_PATH", scratch.path("cuda")).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut monitor = Self { log: BufReader::new(child.stderr.take().unwrap()).lines(), child };
        monitor.sees(&tree.cards.last().unwrap().gpu);
        monitor
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> String {
        self.log.by_ref().map(Result::unwrap).find(|line| line.contains(text)).unwrap_or_else(|| panic!("no `{text}`"))
    }

    fn stop(self, code: i32) -> Value {
        assert!(Command::new("kill").arg(self.child.id().to_string()).status().unwrap().success());
        let output = self.child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

#[test]
fn each_fault_is_logged_when_it_happens_and_pinned_on_its_card() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 2, 3);
    let gpu = |card: usize| tree.cards[card].gpu.as_str();
    tree.write("dev/kmsg", "6,1,5000000,-;booted\n SUBSYSTEM=pci\n3,2,7250000,-;amdgpu: device lost from bus");
    let mut monitor = Monitor::start(&scratch, &tree);

    tree.train(0, "32.0", 8);
    assert!(monitor.sees("link gen5 x16 -> gen5 x8").contains(gpu(0)));
    let saved = monitor.sees("Saved the kernel log");
    assert!(scratch.read(saved.rsplit(' ').next().unwrap()).ends_with("7.250000] amdgpu: device lost from bus\n"));
    tree.train(0, "32.0", 16);
    monitor.sees("no longer narrow-link");
    tree.set(gpu(1), "hwmon/hwmon3/temp2_input", 110_000);
    monitor.sees("too-hot, temperature 40 -> 110 °C  ANOMALY");
    tree.train(2, "32.0", 0);
    assert!(monitor.sees("off-the-bus").contains(gpu(2)));
    tree.set(&tree.switches[1], "aer_dev_correctable", "TOTAL_ERR_COR 500");
    monitor.sees("pcie-correctable 0 -> 500");
    tree.set(gpu(3), "ras/umc_err_count", "ue: 1\nce: 0");
    monitor.sees("ecc-uncorrectable 0 -> 1");
    tree.patch(gpu(4), 0, &[0xff; 64]);
    assert!(monitor.sees("off-the-bus").contains(gpu(4)));
    tree.remove(gpu(5));
    assert!(monitor.sees("off-the-bus").contains(gpu(5)));

    let expected = [
        "fail link-degraded [0]",
        "warn throttled [1]",
        "fail card-lost [2]",
        "warn pcie-errors [3,4,5]",
        "fail memory-errors [3]",
        "fail card-lost [4]",
        "fail card-lost [5]",
    ];
    assert_eq!(summary(&monitor.stop(1)), expected);
    assert!(scratch.path("log/telemetry.png").exists());
}

#[test]
fn jitter_is_not_logged_and_power_saving_is_no_fault() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 1, 2);
    let mut monitor = Monitor::start(&scratch, &tree);
    tree.set(&tree.cards[0].gpu, "hwmon/hwmon3/temp2_input", 41_000);
    tree.set_link(&tree.cards[1].bridge, "current", "2.5", 16);
    monitor.sees("gen1 x16");
    tree.set_link(&tree.cards[1].bridge, "current", "2.5", 1);
    monitor.sees("-> gen1 x1");
    tree.set(&tree.cards[1].gpu, "hwmon/hwmon3/power1_average", 149_000_000);
    assert!(!monitor.sees("at-power-cap").contains("ANOMALY"));
    assert_eq!(monitor.stop(0)["verdict"], "pass");
    assert_eq!(scratch.read("log/monitor.jsonl").lines().count(), 3 + 3, "three parts, then three changes");
}

#[test]
fn what_cannot_be_read_has_no_value_and_sleep_is_no_fault() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 1, 2);
    let mut monitor = Monitor::start(&scratch, &tree);
    std::fs::remove_file(tree.entry(&tree.cards[0].gpu).join("hwmon/hwmon3/freq1_input")).unwrap();
    monitor.sees("cannot read clock");
    tree.set(&tree.cards[1].gpu, "power/runtime_status", "suspended");
    assert!(monitor.sees("asleep").ends_with(&format!("{} asleep", tree.cards[1].gpu)));
    // A sleeping card has no link, and answers with ones.
    tree.train(1, "2.5", 0);
    tree.patch(&tree.cards[1].gpu, 0, &[0xff; 64]);

    let result = monitor.stop(0);
    assert_eq!(result["verdict"], "pass");
    let values = |part: usize| &result["telemetry"]["parts"][part]["latest"]["values"];
    assert!(values(1)["clock"].is_null() && values(1)["power"] == 15, "{}", values(1));
    assert!(values(2)["power"].is_null() && values(2)["ecc-correctable"] == 0, "{}", values(2));
}

#[test]
fn nvidia_cards_are_read_through_nvml() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 1, 2);
    tree.set(&tree.cards[0].gpu, "vendor", "0x10de");
    scratch.write("cuda/lib/nvml.c", include_str!("../fixtures/nvml.c"));
    let arguments = "-Wall -Wextra -Werror -shared -fPIC nvml.c -o libnvidia-ml.so.1".split(' ');
    assert!(Command::new("cc").args(arguments).current_dir(scratch.path("cuda/lib")).status().unwrap().success());
    let mut monitor = Monitor::start(&scratch, &tree);
    scratch.write("lost", "");
    monitor.sees("off-the-bus");
    assert_eq!(summary(&monitor.stop(1)), ["fail card-lost [0]", "warn throttled [0]"]);
    let log = scratch.read("log/monitor.jsonl");
    assert!(log.contains(r#""clock":1410"#) && log.contains(r#""power":312"#), "{log}");
}

#[test]
fn it_stops_by_itself_and_refuses_what_it_cannot_do() {
    let scratch = Scratch::default();
    Sysroot::new(&scratch, 1, 1);
    assert!(scratch.run("monitor --root box --duration 0.05 --out log").exits(0).stdout.ends_with("Verdict: PASS\n"));
    scratch.run("monitor --root box --out log").refused("monitor.jsonl");
    scratch.run("monitor --root box --interval 0").refused("above zero");
    scratch.run("monitor --root r9600d-16").refused("holds sys/");
    scratch.write("empty/sys/nothing", "");
    scratch.run("monitor --root empty").refused("no GPU");
}

#[test]
fn a_run_reports_the_platform_and_what_changes_while_it_runs() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 2, 2);
    tree.train(0, "32.0", 4);
    let mut command = scratch.command("run p2p --backend sim --topology box --duration 1h --out run");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut journals = |text: &str| {
        while !std::fs::read_to_string(scratch.path("run/journal.jsonl")).is_ok_and(|journal| journal.contains(text)) {
            assert!(child.try_wait().unwrap().is_none(), "the run ended before `{text}`");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    };
    journals(r#"{"telemetry":{"host""#);
    tree.set(&tree.cards[3].gpu, "hwmon/hwmon3/temp2_input", 110_000);
    journals("too-hot");
    tree.train(2, "32.0", 8);
    journals("gen5 x8");
    child.kill().unwrap();
    child.wait().unwrap();

    let result = scratch.run("report run --json").exits(1).json();
    let ranks = |kind| findings(&result, kind).iter().map(|finding| finding["ranks"].to_string()).collect::<Vec<_>>();
    assert_eq!(ranks("link-degraded"), ["[2]", "[0]"], "the link that was narrow from the start is named once");
    assert!(findings(&result, "link-degraded")[0]["summary"].as_str().unwrap().contains("retrained to gen5 x8"));
    assert_eq!(ranks("throttled"), ["[3]"]);
    assert!(scratch.path("run/plots/telemetry.png").exists() && scratch.path("run/plots/topology.png").exists());
}

#[test]
fn a_gpu_run_checks_and_watches_the_cards_that_it_uses() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 2, 2);
    tree.set_link(&tree.switches[0], "current", "32.0", 8);
    tree.train(3, "32.0", 8);
    let cards = format!("BUS_IDS={},{}", tree.cards[0].gpu, tree.cards[1].gpu);
    on_double(scratch.command(&format!("run p2p {SMALL} --topology box")), 2, &cards).exits(1);
    let results = scratch.results("run");
    assert_eq!(summary(&results), ["fail link-degraded [0,1]"]);
    assert_eq!(findings(&results, "link-degraded").len(), 2, "the unused card is reported for information");
    assert_eq!(results["telemetry"]["parts"].as_array().unwrap().len(), 3);
}

#[test]
fn a_run_starts_with_the_drivers_word_on_atomics_and_without_the_busy_sensor() {
    let scratch = Scratch::default();
    let tree = Sysroot::new(&scratch, 1, 2);
    tree.add_kfd(|_, _| true);
    tree.set_cpu_link_flags(1, 0b1101);
    tree.drop_privileges();
    tree.train(0, "2.5", 16);
    tree.set(&tree.cards[0].gpu, "gpu_busy_percent", 100);
    tree.set(&tree.cards[0].gpu, "hwmon/hwmon3/power1_average", 140_000_000);
    let cards = format!("BUS_IDS={},{}", tree.cards[0].gpu, tree.cards[1].gpu);
    on_double(scratch.command(&format!("run p2p {SMALL} --topology box")), 2, &cards);
    let platform = serde_json::json!({"findings": scratch.results("run")["platform"]});
    assert_eq!(summary(&platform), ["warn no-atomics [1]"]);
}
